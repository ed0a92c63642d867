// Draws an answer's coarse grid of values from 0 to 1 as a color overlay.

const LONG_SIDE_PIXELS = 384;
// Inferno, transparent at its low end so that the anatomy shows through. The legend in viewer.css matches.
const COLOR_STOPS = ["#420a6800", "#420a6810", "#93266760", "#dd513a88", "#fca50a98", "#fcffa4a8"];

export function drawHeatMap(canvas, rows, { width, height }) {
  const scale = LONG_SIDE_PIXELS / Math.max(width, height);
  canvas.width = Math.ceil(width * scale);
  canvas.height = Math.ceil(height * scale);
  const context = canvas.getContext("2d", { willReadFrequently: true });

  // Interpolate the values, then map them to colors: interpolated colors would not be in the color map.
  context.imageSmoothingQuality = "high";
  context.drawImage(createValueCanvas(rows), 0, 0, canvas.width, canvas.height);
  const imageData = context.getImageData(0, 0, canvas.width, canvas.height);
  const colorMap = createColorMap();
  for (let offset = 0; offset < imageData.data.length; offset += 4) {
    const value = imageData.data[offset];
    imageData.data.set(colorMap.subarray(value * 4, value * 4 + 4), offset);
  }
  context.putImageData(imageData, 0, 0);
}

function createValueCanvas(rows) {
  const pixels = Uint8ClampedArray.from(rows.flat().flatMap((value) => [value * 255, 0, 0, 255]));
  const canvas = new OffscreenCanvas(rows[0].length, rows.length);
  canvas.getContext("2d").putImageData(new ImageData(pixels, canvas.width), 0, 0);
  return canvas;
}

function createColorMap() {
  const context = new OffscreenCanvas(256, 1).getContext("2d");
  context.fillStyle = context.createLinearGradient(0, 0, 256, 0);
  COLOR_STOPS.forEach((color, index) => context.fillStyle.addColorStop(index / (COLOR_STOPS.length - 1), color));
  context.fillRect(0, 0, 256, 1);
  return context.getImageData(0, 0, 256, 1).data;
}
