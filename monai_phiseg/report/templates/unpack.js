// The reverse of packing.py.

async function inflate(text) {
  const bytes = Uint8Array.from(atob(text), (character) => character.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  return new Uint8Array(await new Response(stream).arrayBuffer());
}

async function unpackImage(text) {
  const bytes = await inflate(text);
  const levels = new Uint16Array(bytes.length / 2);
  for (let i = 0, level = 0; i < levels.length; i++) {
    const folded = bytes[i] | (bytes[levels.length + i] << 8);
    levels[i] = level = (level + ((folded >> 1) ^ -(folded & 1))) & 0xffff;
  }
  return levels;
}

async function unpackOverlay(overlay) {
  return overlay && { ...overlay, data: await inflate(overlay.data) };
}

async function unpackSlice(scan, position) {
  const [levels, uncertainty, ...outlines] = await Promise.all([
    unpackImage(scan.images.slices[position]),
    ...[scan.uncertainty[position], ...scan.outlines[position]].map(unpackOverlay),
  ]);
  return { levels, uncertainty, outlines };
}
