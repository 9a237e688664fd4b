// Draws the shapes of regions and gauges on the viewport, and edits them with the pointer.
// A "point" is in image pixels and a "position" is in screen pixels. shapes.py defines a shape's keys.
import { drawLabel } from "viewport_labels";

const ROLE_COLOURS = { outline: "#4cc2ff", hole: "#ff9b6a", gauge: "#ffe14d", new: "#ff7ae0" };
const EXCLUDED_AREA_COLOUR = "#090c1099";
const HIT_RADIUS = 9; // px on the screen
const MIN_MOVE_DISTANCE = 2; // px on the screen
const CIRCLE_VERTEX_COUNT = 64;
const PENDING_MOVE_TIMEOUT_MS = 700;
const WHOLE_SHAPE = -1; // a handle index

const getDistance = (a, b) => Math.hypot(a[0] - b[0], a[1] - b[1]);
const isSameShape = (shape, other) => other?.role === shape.role && other.key === shape.key;

function getVertices({ geometry, points }) {
  const [[x0, y0], [x1, y1] = []] = points;
  if (geometry === "rectangle") return [[x0, y0], [x1, y0], [x1, y1], [x0, y1]];
  if (geometry !== "circle") return points;
  const radius = getDistance(...points);
  return Array.from({ length: CIRCLE_VERTEX_COUNT }, (_, index) => {
    const angle = (2 * Math.PI * index) / CIRCLE_VERTEX_COUNT;
    return [x0 + radius * Math.cos(angle), y0 + radius * Math.sin(angle)];
  });
}

const getHandles = (shape) => (shape.geometry === "rectangle" ? getVertices(shape) : shape.points);

/** A point is drawn as a cross, and a line with a perpendicular tick at each end. */
function makePath(shape, toScreen, isOpen = false) {
  const positions = getVertices(shape).map(toScreen);
  if (shape.geometry === "point") return new Path2D(`M${positions[0]}m-9 0h18m-9 -9v18`);
  if (shape.geometry !== "line") return new Path2D(`M${positions.join("L")}${isOpen ? "" : "z"}`);
  const [start, end] = positions;
  const normal = [start[1] - end[1], end[0] - start[0]];
  const [dx, dy] = normal.map((value) => (8 * value) / (getDistance(start, end) || 1));
  const ticks = positions.map((position) => `M${position}m${dx} ${dy}l${-2 * dx} ${-2 * dy}`);
  return new Path2D(`M${start}L${end}${ticks.join("")}`);
}

function drawGaugeName(context, shape, toScreen, colour) {
  const positions = getVertices(shape).map(toScreen);
  const getMean = (axis) => positions.reduce((sum, position) => sum + position[axis], 0) / positions.length;
  const [x, y] = [getMean(0), getMean(1)];
  const isHorizontal = shape.geometry === "line" && Math.abs(positions[0][1] - y) < 0.4 * Math.abs(positions[0][0] - x);
  const top = isHorizontal ? y : Math.min(...positions.map((position) => position[1]));
  drawLabel(context, shape.key, x, top - 20, colour);
}

export function drawShape(context, shape, toScreen, { isEditable = false, isSelected = false } = {}) {
  const colour = isEditable ? ROLE_COLOURS[isSelected ? "new" : shape.role] : "#fff";
  const path = makePath(shape, toScreen, shape.role === "new" && shape.geometry === "polygon");
  if (shape.role === "hole") {
    context.fillStyle = EXCLUDED_AREA_COLOUR;
    context.fill(path);
  }
  for (const [strokeStyle, lineWidth] of [["#000000c0", 4.5], [colour, 2]]) {
    Object.assign(context, { strokeStyle, lineWidth, lineJoin: "round", lineCap: "round" });
    context.stroke(path);
  }
  if (isEditable && shape.geometry !== "point") {
    Object.assign(context, { fillStyle: colour, strokeStyle: "#000", lineWidth: 1 });
    for (const [x, y] of getHandles(shape).map(toScreen)) {
      context.fillRect(x - 4, y - 4, 8, 8);
      context.strokeRect(x - 4.5, y - 4.5, 9, 9);
    }
  }
  if (shape.role === "gauge") drawGaugeName(context, shape, toScreen, colour);
}

/** Returns `point` moved onto the nearer of the horizontal and the vertical line through `origin`. */
function snapToAxis(point, origin) {
  const isHorizontal = Math.abs(point[0] - origin[0]) > Math.abs(point[1] - origin[1]);
  return isHorizontal ? [point[0], origin[1]] : [origin[0], point[1]];
}

/** Tracks the shape that is being created or dragged. `emit` sends each edit to the server, which may reject it. */
export class ShapeEditor {
  constructor(projection, context, emit) {
    this.projection = projection;
    this.context = context;
    this.emit = emit;
    this.toScreen = (point) => projection.toScreen(point);
    this.newShape = null;
    this.drag = null;
    this.selectedShape = null;
  }

  /** Returns the topmost shape at `position` and the index of its handle there, or undefined. */
  findShape(shapes, position) {
    const { context, toScreen } = this;
    for (const shape of shapes.toReversed()) {
      const handle = getHandles(shape).findIndex((point) => getDistance(toScreen(point), position) < HIT_RADIUS);
      const isCircleCentre = shape.geometry === "circle" && handle === 0;
      if (handle >= 0) return { shape, handle: isCircleCentre ? WHOLE_SHAPE : handle };
    }
    context.save();
    context.resetTransform();
    context.lineWidth = HIT_RADIUS;
    const shape = shapes.findLast((candidate) => context.isPointInStroke(makePath(candidate, toScreen), ...position));
    context.restore();
    return shape ? { shape, handle: WHOLE_SHAPE } : undefined;
  }

  /** `tool` is the geometry to create, or null. Returns whether the editor has consumed the event. */
  handlePointerDown(position, tool, shapes) {
    const point = this.projection.toImage(position);
    if (!tool) {
      const hit = this.findShape(shapes, position);
      this.selectedShape = hit?.shape;
      this.drag = hit ? { ...hit, startPoint: point, points: hit.shape.points } : null;
      return Boolean(hit);
    }
    const points = this.newShape?.points;
    if (!points) {
      this.newShape = { role: "new", geometry: tool, points: tool === "point" ? [point] : [point, point] };
    } else if (tool === "polygon") {
      // The last point follows the pointer, so the last fixed vertex is the one before it.
      const isAtEnd = [points[0], points.at(-2)].some((end) => getDistance(this.toScreen(end), position) < HIT_RADIUS);
      if (isAtEnd) this.closePolygon();
      else points.splice(-1, 1, point, point);
    }
    return true;
  }

  /** With `isSnapping`, a line or a polygon's edge stays horizontal or vertical. */
  handlePointerMove(position, isSnapping) {
    let point = this.projection.toImage(position);
    if (this.newShape) {
      const { geometry, points } = this.newShape;
      if (isSnapping && ["line", "polygon"].includes(geometry)) point = snapToAxis(point, points.at(-2));
      points[points.length - 1] = point;
    } else if (this.drag) {
      const { shape, handle, startPoint } = this.drag;
      if (isSnapping && shape.geometry === "line" && handle !== WHOLE_SHAPE) point = snapToAxis(point, shape.points[1 - handle]);
      if (handle === WHOLE_SHAPE) {
        this.drag.points = shape.points.map((vertex) => vertex.map((value, axis) => value + point[axis] - startPoint[axis]));
      } else if (shape.geometry === "rectangle") {
        const oppositeCorner = getVertices(shape)[(handle + 2) % 4];
        this.drag.points = [oppositeCorner, point];
      } else {
        this.drag.points = shape.points.with(handle, point);
      }
      this.drag.hasMoved ||= getDistance(startPoint, point) * this.projection.scale > MIN_MOVE_DISTANCE;
    }
  }

  /** A shape with two points is created by one drag or by two clicks. */
  handlePointerUp() {
    const { newShape, drag } = this;
    if (drag?.hasMoved) this.submitMove(drag.shape, drag.points);
    this.drag = null;
    if (!newShape || newShape.geometry === "polygon") return;
    if (newShape.geometry === "point" || getDistance(...newShape.points) * this.projection.scale > HIT_RADIUS) {
      this.submitNewShape(newShape.points);
    }
  }

  /** Inserts a vertex into a polygon's edge, or removes the vertex at `position`. */
  handleDoubleClick(shapes, position) {
    const { shape, handle } = this.findShape(shapes, position) ?? {};
    if (shape?.geometry !== "polygon") return;
    const { points } = shape;
    if (handle === WHOLE_SHAPE) {
      const point = this.projection.toImage(position);
      const addedLengths = points.map((vertex, index) => {
        const previous = points.at(index - 1);
        return getDistance(vertex, point) + getDistance(point, previous) - getDistance(vertex, previous);
      });
      this.submitMove(shape, points.toSpliced(addedLengths.indexOf(Math.min(...addedLengths)), 0, point));
    } else if (points.length > 3) {
      this.submitMove(shape, points.toSpliced(handle, 1));
    }
  }

  handleKey(key) {
    if (key === "Enter") this.closePolygon();
    if (key === "Escape") {
      this.newShape = this.drag = this.selectedShape = null;
      this.emit("cancelled");
    }
    if (key === "Delete" && this.selectedShape) {
      this.submitMove(this.selectedShape, null);
      this.selectedShape = null;
    }
  }

  closePolygon() {
    if (this.newShape?.geometry === "polygon" && this.newShape.points.length > 3) {
      this.submitNewShape(this.newShape.points.slice(0, -1));
    }
  }

  submitNewShape(points) {
    this.newShape = null;
    this.emit("created", { points });
  }

  /** Null `points` remove the shape. A moved shape is drawn at `points` while the server processes the edit. */
  submitMove({ role, key }, points) {
    this.pendingMove = points ? { role, key, points, deadline: Date.now() + PENDING_MOVE_TIMEOUT_MS } : null;
    this.emit("moved", { role, key, points });
  }

  getDisplayedPoints(shape) {
    if (isSameShape(shape, this.drag?.shape)) return this.drag.points;
    if (isSameShape(shape, this.pendingMove) && this.pendingMove.deadline > Date.now()) return this.pendingMove.points;
    return shape.points;
  }

  drawShapes(shapes) {
    const { context, toScreen } = this;
    for (const shape of this.newShape ? [...shapes, this.newShape] : shapes) {
      const displayedShape = { ...shape, points: this.getDisplayedPoints(shape) };
      if (shape.role === "outline") {
        const excludedArea = makePath(displayedShape, toScreen);
        excludedArea.rect(...this.projection.getBounds());
        context.fillStyle = EXCLUDED_AREA_COLOUR;
        context.fill(excludedArea, "evenodd");
      }
      drawShape(context, displayedShape, toScreen, { isEditable: true, isSelected: isSameShape(shape, this.selectedShape) });
    }
  }
}
