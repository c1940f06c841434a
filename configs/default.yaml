# The default recipe, as a system for a study.
{}
