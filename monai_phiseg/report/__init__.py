"""Self-contained HTML reports of a case, an evaluation and a comparison."""

from monai_phiseg.report.case import case_report
from monai_phiseg.report.comparison import comparison_report
from monai_phiseg.report.evaluation import evaluation_report
from monai_phiseg.report.examples import Example

__all__ = ["Example", "case_report", "comparison_report", "evaluation_report"]
