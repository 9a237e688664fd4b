// Draws the colour bar and text labels on the viewport, and formats numbers. Lengths are in CSS pixels.
export const COLOUR_BAR_WIDTH = 104;
export const PALETTE_SIZE = 256;
export const BACKGROUND_COLOUR = "#090c10";
export const TEXT_COLOUR = "#e6edf3";
export const DIM_TEXT_COLOUR = "#9aa7b5";
const MAX_LABEL_WIDTH = 420;
const TICK_SPACING = 55;
const MAX_TICK_COUNT = 50;

export const getFont = (size, weight = 400) => `${weight} ${size}px Roboto, sans-serif`;

export const clamp = (value, min, max) => Math.min(Math.max(value, min), max);

export const formatNumber = (value, digits = 4) => String(Number(value.toPrecision(digits))).replace("-", "−");

/** Returns 1, 2, 5 or 10 times a power of ten, which divides `span` into about `count` intervals. */
export function getTickStep(span, count) {
  const power = 10 ** Math.floor(Math.log10(span / count));
  return power * [1, 2, 5, 10].find((factor) => factor * power * count >= span * 0.8);
}

/** `palette` holds the red, green and blue bytes of each level. `level` is clamped to it. */
export function getPaletteColour(palette, level) {
  const offset = 3 * clamp(Math.floor(level), 0, PALETTE_SIZE - 1);
  return `rgb(${palette.slice(offset, offset + 3)})`;
}

export function drawLabel(context, text, x, y, colour = TEXT_COLOUR, align = "center") {
  context.font = getFont(12, 500);
  const width = Math.min(context.measureText(text).width, MAX_LABEL_WIDTH) + 12;
  const left = align === "center" ? x - width / 2 : x;
  context.fillStyle = "#0d1117d9";
  context.beginPath();
  context.roundRect(left, y - 10, width, 20, 4);
  context.fill();
  Object.assign(context, { fillStyle: colour, textAlign: "left", textBaseline: "middle" });
  context.fillText(text, left + 6, y + 0.5, width - 12);
}

/**
 * Draws the bar at the right edge. The field's maximum and minimum are written above and below it,
 * each with an arrow if it is outside the range from `low` to `high`.
 */
export function drawColourBar(context, width, height, palette, [low, high], { unit, extremes: [min, max] }) {
  const left = width - COLOUR_BAR_WIDTH + 14;
  const top = 62;
  const barHeight = height - 104;
  const bottom = top + barHeight;
  context.fillStyle = BACKGROUND_COLOUR;
  context.fillRect(width - COLOUR_BAR_WIDTH, 0, COLOUR_BAR_WIDTH, height);
  const gradient = context.createLinearGradient(0, bottom, 0, top);
  for (let level = 0; level < PALETTE_SIZE; level += 5) {
    gradient.addColorStop(level / (PALETTE_SIZE - 1), getPaletteColour(palette, level));
  }
  context.fillStyle = gradient;
  context.fillRect(left, top, 16, barHeight);

  Object.assign(context, { font: getFont(12), fillStyle: TEXT_COLOUR, textAlign: "left", textBaseline: "middle" });
  const step = getTickStep(high - low, Math.max(barHeight / TICK_SPACING, 2));
  const decimals = clamp(-Math.floor(Math.log10(step) + 1e-9), 0, 9);
  const firstTick = Math.ceil(low / step);
  for (let index = 0; index < MAX_TICK_COUNT && (firstTick + index) * step <= high + step * 1e-6; index++) {
    const value = (firstTick + index) * step;
    const y = Math.round(top + (barHeight * (high - value)) / (high - low));
    context.fillRect(left + 16, y - 1, 4, 1);
    context.fillText(value.toFixed(decimals).replace("-", "−"), left + 24, y, COLOUR_BAR_WIDTH - 42);
  }

  context.font = getFont(15, 500);
  context.fillText(unit, left, 18);
  for (const { name, value, y, direction, level, isOutOfRange } of [
    { name: "max", value: max, y: top, direction: -1, level: PALETTE_SIZE - 1, isOutOfRange: max > high },
    { name: "min", value: min, y: bottom, direction: 1, level: 0, isOutOfRange: min < low },
  ]) {
    Object.assign(context, { font: getFont(11), fillStyle: DIM_TEXT_COLOUR });
    context.fillText(`${name} ${formatNumber(value)}`, left, y + 21 * direction, COLOUR_BAR_WIDTH - 18);
    context.fillStyle = getPaletteColour(palette, level);
    if (isOutOfRange) context.fill(new Path2D(`M${left} ${y + direction}h16l-8 ${9 * direction}z`));
  }
}
