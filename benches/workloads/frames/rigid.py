"""Brick walls on a fixed contact set: a substepped, graph-coloured sequential impulse solver with soft contacts."""

import struct

import numpy as np
from frame import Frame, Range, Results

SUBSTEPS, ITERATIONS = 4, 2
# An eager plan makes one kernel of the whole solver, and lavapipe takes minutes to compile that at the full length.
TEST_SUBSTEPS, TEST_ITERATIONS = 2, 1
H = 1 / 60 / SUBSTEPS
HALF = np.array([0.5, 0.25, 0.3])  # Half a brick.
FRICTION, BIAS_RATE, SOFTNESS, MAX_PUSH, DAMPING = 0.6, 9.0, 0.06, 2.0, 0.1
MANIFOLD = np.dtype([("normal", "f4", 3), ("friction", "f4"), ("bodies", "u4", 4), ("anchors", "f4", (4, 2, 4))])
CONSTRAINT_BYTES, IMPULSE_BYTES = 224, 64

TYPES = """
struct Pose { position: vec3f, rotation: vec4f }
struct Velocity { linear: vec3f, angular: vec3f }
struct Mass { inv_inertia: vec3f, inv_mass: f32 }
struct WorldMass { inv_inertia: mat3x3f, inv_mass: f32 }

struct Anchors { a: vec3f, b: vec3f }
struct Manifold { normal: vec3f, friction: f32, body_a: u32, body_b: u32, local: array<Anchors, 4> }
struct ConstraintPoint { ra: vec3f, rb: vec3f, mass: vec3f }
struct Constraint { tangent: vec3f, bitangent: vec3f, points: array<ConstraintPoint, 4> }

struct Settings { gravity: vec3f, h: f32, bias_rate: f32, softness: f32, max_push: f32, damping: f32, body_count: u32 }

fn quat_rotate(q: vec4f, v: vec3f) -> vec3f {
    let t = 2.0 * cross(q.xyz, v);
    return v + q.w * t + cross(q.xyz, t);
}

fn quat_to_mat(q: vec4f) -> mat3x3f {
    return mat3x3f(quat_rotate(q, vec3f(1, 0, 0)), quat_rotate(q, vec3f(0, 1, 0)), quat_rotate(q, vec3f(0, 0, 1)));
}
"""

UPDATE_INERTIA = (
    TYPES
    + """
@group(0) @binding(0) var<uniform> settings: Settings;
@group(0) @binding(1) var<storage, read> poses: array<Pose>;
@group(0) @binding(2) var<storage, read> masses: array<Mass>;
@group(0) @binding(3) var<storage, read_write> world_masses: array<WorldMass>;

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    if id.x >= settings.body_count { return; }
    let r = quat_to_mat(poses[id.x].rotation);
    let d = masses[id.x].inv_inertia;
    world_masses[id.x] = WorldMass(mat3x3f(r[0] * d.x, r[1] * d.y, r[2] * d.z) * transpose(r), masses[id.x].inv_mass);
}
"""
)

PREPARE = (
    TYPES
    + """
@group(0) @binding(0) var<storage, read> manifolds: array<Manifold>;
@group(0) @binding(1) var<storage, read> poses: array<Pose>;
@group(0) @binding(2) var<storage, read> masses: array<WorldMass>;
@group(0) @binding(3) var<storage, read_write> constraints: array<Constraint>;

fn response(mass: WorldMass, r: vec3f, axis: vec3f) -> f32 {
    let torque = cross(r, axis);
    return mass.inv_mass + dot(torque, mass.inv_inertia * torque);
}

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    if id.x >= arrayLength(&manifolds) { return; }
    let m = &manifolds[id.x];
    let n = (*m).normal;
    let tangent = normalize(cross(n, select(vec3f(0, 0, 1), vec3f(1, 0, 0), abs(n.z) > 0.7)));
    let axes = mat3x3f(n, tangent, cross(n, tangent));
    var c: Constraint;
    c.tangent = axes[1];
    c.bitangent = axes[2];
    for (var k = 0; k < 4; k++) {
        let ra = quat_rotate(poses[(*m).body_a].rotation, (*m).local[k].a);
        let rb = quat_rotate(poses[(*m).body_b].rotation, (*m).local[k].b);
        var inverse: vec3f;
        for (var i = 0; i < 3; i++) {
            inverse[i] = response(masses[(*m).body_a], ra, axes[i]) + response(masses[(*m).body_b], rb, axes[i]);
        }
        c.points[k] = ConstraintPoint(ra, rb, 1.0 / max(inverse, vec3f(1e-9)));
    }
    constraints[id.x] = c;
}
"""
)

INTEGRATE_FORCES = (
    TYPES
    + """
@group(0) @binding(0) var<uniform> settings: Settings;
@group(0) @binding(1) var<storage, read> masses: array<WorldMass>;
@group(0) @binding(2) var<storage, read_write> velocities: array<Velocity>;

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    if id.x >= settings.body_count || masses[id.x].inv_mass == 0.0 { return; }
    let keep = 1.0 / (1.0 + settings.h * settings.damping);
    let v = velocities[id.x];
    velocities[id.x] = Velocity(v.linear * keep + settings.h * settings.gravity, v.angular * keep);
}
"""
)

PAIR = (
    TYPES
    + """
@group(0) @binding(0) var<storage, read> manifolds: array<Manifold>;
@group(0) @binding(1) var<storage, read> constraints: array<Constraint>;
@group(0) @binding(2) var<storage, read_write> impulses: array<array<vec3f, 4>>;
@group(0) @binding(3) var<storage, read> masses: array<WorldMass>;
@group(0) @binding(4) var<storage, read_write> velocities: array<Velocity>;

struct Pair { va: Velocity, vb: Velocity, ma: WorldMass, mb: WorldMass }

fn load_pair(a: u32, b: u32) -> Pair { return Pair(velocities[a], velocities[b], masses[a], masses[b]); }

// Static bodies are shared within a colour, so they are never written.
fn store_pair(a: u32, b: u32, pair: Pair) {
    if pair.ma.inv_mass > 0.0 { velocities[a] = pair.va; }
    if pair.mb.inv_mass > 0.0 { velocities[b] = pair.vb; }
}

fn apply(pair: ptr<function, Pair>, point: ConstraintPoint, impulse: vec3f) {
    (*pair).va.linear -= (*pair).ma.inv_mass * impulse;
    (*pair).va.angular -= (*pair).ma.inv_inertia * cross(point.ra, impulse);
    (*pair).vb.linear += (*pair).mb.inv_mass * impulse;
    (*pair).vb.angular += (*pair).mb.inv_inertia * cross(point.rb, impulse);
}
"""
)

WARM_START = (
    PAIR
    + """
@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    let i = id.x;
    if i >= arrayLength(&manifolds) { return; }
    let axes = mat3x3f(manifolds[i].normal, constraints[i].tangent, constraints[i].bitangent);
    var pair = load_pair(manifolds[i].body_a, manifolds[i].body_b);
    for (var k = 0; k < 4; k++) {
        apply(&pair, constraints[i].points[k], axes * impulses[i][k]);
    }
    store_pair(manifolds[i].body_a, manifolds[i].body_b, pair);
}
"""
)

SOLVE = (
    PAIR
    + """
override use_bias: bool;
@group(0) @binding(5) var<storage, read> poses: array<Pose>;
@group(0) @binding(6) var<uniform> settings: Settings;

fn relative_velocity(pair: Pair, point: ConstraintPoint) -> vec3f {
    return pair.vb.linear + cross(pair.vb.angular, point.rb) - pair.va.linear - cross(pair.va.angular, point.ra);
}

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    let i = id.x;
    if i >= arrayLength(&manifolds) { return; }
    let a = manifolds[i].body_a;
    let b = manifolds[i].body_b;
    let normal = manifolds[i].normal;
    let tangents = mat2x3f(constraints[i].tangent, constraints[i].bitangent);
    let keep = select(1.0, 1.0 - settings.softness, use_bias);
    var pair = load_pair(a, b);
    for (var k = 0; k < 4; k++) {
        let point = constraints[i].points[k];
        let old = impulses[i][k];
        let gap = dot(normal, poses[b].position - poses[a].position
            + quat_rotate(poses[b].rotation, manifolds[i].local[k].b)
            - quat_rotate(poses[a].rotation, manifolds[i].local[k].a));
        var bias = 0.0;
        if gap > 0.0 {
            bias = gap / settings.h;
        } else if use_bias {
            bias = max(settings.bias_rate * gap, -settings.max_push);
        }
        let push = keep * max(old.x - point.mass.x * (dot(relative_velocity(pair, point), normal) + bias), 0.0);
        apply(&pair, point, normal * (push - old.x));

        var grip = keep * (old.yz - point.mass.yz * (relative_velocity(pair, point) * tangents));
        grip *= min(manifolds[i].friction * push / max(length(grip), 1e-9), 1.0);
        apply(&pair, point, tangents * (grip - old.yz));
        impulses[i][k] = vec3f(push, grip);
    }
    store_pair(a, b, pair);
}
"""
)

INTEGRATE_POSITIONS = (
    TYPES
    + """
@group(0) @binding(0) var<uniform> settings: Settings;
@group(0) @binding(1) var<storage, read> velocities: array<Velocity>;
@group(0) @binding(2) var<storage, read_write> poses: array<Pose>;

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    if id.x >= settings.body_count { return; }
    let q = poses[id.x].rotation;
    let w = 0.5 * settings.h * velocities[id.x].angular;
    poses[id.x].position += settings.h * velocities[id.x].linear;
    poses[id.x].rotation = normalize(q + vec4f(q.w * w + cross(w, q.xyz), -dot(w, q.xyz)));
}
"""
)

WRITE_TRANSFORMS = (
    TYPES
    + """
@group(0) @binding(0) var<storage, read> poses: array<Pose>;
@group(0) @binding(1) var<storage, read_write> transforms: array<mat3x4f>;

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    if id.x >= arrayLength(&poses) { return; }
    let rows = transpose(quat_to_mat(poses[id.x].rotation));
    let p = poses[id.x].position;
    transforms[id.x] = mat3x4f(vec4f(rows[0], p.x), vec4f(rows[1], p.y), vec4f(rows[2], p.z));
}
"""
)


def lay_bricks(walls: int, courses: int, bricks: int) -> tuple[np.ndarray, list[np.ndarray]]:
    """Returns the bodies' positions, with the ground first, and the manifolds of each colour."""
    wall, course, brick = np.indices((walls, courses, bricks))
    along = 2 * brick + 0.5 * (course % 2) - bricks  # A quarter bond, so that the end bricks do not tip.
    x = np.stack([along * HALF[0], (2 * course + 1) * HALF[1], wall - walls / 2], -1)
    positions = np.r_[np.zeros((1, 3)), x.reshape(-1, 3)]
    ids = 1 + np.arange(wall.size).reshape(wall.shape)

    def touch(a: np.ndarray, b: np.ndarray, axis: int) -> np.ndarray:
        a, b = a.ravel(), b.ravel()
        on_ground = (a == 0)[:, None]
        centre = np.where(on_ground, positions[b] - (0, HALF[1], 0), (positions[a] + positions[b]) / 2)
        reach = np.where(on_ground, HALF, HALF - abs(positions[b] - positions[a]) / 2)
        corners = centre[:, None] + reach[:, None] * np.insert([[-1, -1], [1, 1], [1, -1], [-1, 1]], axis, 0, 1)
        manifolds = np.zeros(len(a), MANIFOLD)
        manifolds["normal"][:, axis], manifolds["friction"], manifolds["bodies"][:, :2] = 1, FRICTION, np.c_[a, b]
        for side, body in enumerate((a, b)):
            manifolds["anchors"][:, :, side, :3] = corners - positions[body, None]
        return manifolds

    even, odd = (ids[:, :-1:2], ids[:, 1::2]), (ids[:, 1:-1:2], ids[:, 2::2])
    return positions, [
        touch(*even, 1),
        touch(even[0][..., 1:], even[1][..., :-1], 1),
        np.r_[touch(0 * ids[:, 0], ids[:, 0], 1), touch(*odd, 1)],
        touch(odd[0][..., :-1], odd[1][..., 1:], 1),
        touch(ids[..., :-1:2], ids[..., 1::2], 0),
        touch(ids[..., 1:-1:2], ids[..., 2::2], 0),
    ]


def reference(pose: np.ndarray, velocity: np.ndarray, mass: np.ndarray, colours: list[np.ndarray]) -> np.ndarray:
    """The velocities after a test frame, from 12-wide Jacobian rows. Bodies start unrotated, with no stored impulses."""
    x, q, v = pose[:, :3].astype("f8"), pose[:, 4:].astype("f8"), velocity[:, [0, 1, 2, 4, 5, 6]].astype("f8")
    inverse, stored = mass[:, [3, 3, 3, 0, 1, 2]], [np.zeros((len(colour), 4, 3)) for colour in colours]

    def sweep(bias_rate: float | None) -> None:
        """One pass over the colours; with no bias rate, a warm start."""
        for m, impulse in zip(colours, stored):
            ends, n = m["bodies"][:, :2], m["normal"]
            tangent = np.cross(n, (0, 0, 1))
            axes = np.stack([n, tangent, np.cross(n, tangent)], 1)[:, :, None]
            for k in range(4):
                r, spin = m["anchors"][:, k, :, :3], q[ends]
                rows = np.concatenate(np.broadcast_arrays(axes, np.cross(r[:, None], axes)), -1) * [[-1], [1]]
                moves, old = rows * inverse[ends][:, None], impulse[:, k].copy()
                if bias_rate is None:
                    v[ends] += np.einsum("ca,casi->csi", old, moves)
                    continue
                at = x[ends] + r + 2 * np.cross(spin[..., :3], np.cross(spin[..., :3], r) + spin[..., 3:] * r)
                gap, effective = ((at[:, 1] - at[:, 0]) * n).sum(1), 1 / (rows * moves).sum((2, 3))
                bias = np.where(gap > 0, gap / H, np.maximum(bias_rate * gap, -MAX_PUSH))
                keep = 1 - SOFTNESS if bias_rate else 1
                push = keep * np.maximum(old[:, 0] - effective[:, 0] * ((rows[:, 0] * v[ends]).sum((1, 2)) + bias), 0)
                v[ends] += (push - old[:, 0])[:, None, None] * moves[:, 0]
                grip = keep * (old[:, 1:] - effective[:, 1:] * np.einsum("casi,csi->ca", rows[:, 1:], v[ends]))
                grip *= np.minimum(FRICTION * push / np.maximum(np.linalg.norm(grip, axis=1), 1e-9), 1)[:, None]
                v[ends] += np.einsum("ca,casi->csi", grip - old[:, 1:], moves[:, 1:])
                impulse[:, k] = np.c_[push, grip]

    for _ in range(TEST_SUBSTEPS):
        v[1:] = v[1:] / (1 + H * DAMPING) + (0, -9.81 * H, 0, 0, 0, 0)
        for bias_rate in [None] + [BIAS_RATE] * TEST_ITERATIONS:
            sweep(bias_rate)
        w = 0.5 * H * v[:, 3:]
        x += H * v[:, :3]
        q += np.c_[q[:, 3:] * w + np.cross(w, q[:, :3]), -(w * q[:, :3]).sum(1)]
        q /= np.linalg.norm(q, axis=1, keepdims=True)
        sweep(0.0)
    return v


def build(size: str) -> Frame:
    walls, courses, bricks = {"test": (3, 5, 7), "game": (32, 10, 40), "large": (200, 10, 250)}[size]
    substeps, iterations = (TEST_SUBSTEPS, TEST_ITERATIONS) if size == "test" else (SUBSTEPS, ITERATIONS)
    rng = np.random.default_rng(10)
    positions, colours = lay_bricks(walls, courses, bricks)
    count = len(positions)
    pose, velocity, mass = np.zeros((count, 8), "f4"), np.zeros((count, 8), "f4"), np.zeros((count, 4), "f4")
    pose[:, :3], pose[:, 7] = positions, 1
    velocity[1:, [0, 1, 2, 4, 5, 6]] = rng.normal(0, 0.2, (count - 1, 6))  # An explosion has just shaken the walls.
    mass[1:] = np.r_[3 / ((HALF**2).sum() - HALF**2), 1] / rng.uniform(8, 12, (count - 1, 1))
    # So that each starts on 256 bytes. The padding is prepared too, so it needs a normal.
    padded = [np.pad(colour, (0, -len(colour) % 8), "edge") for colour in colours]
    starts = np.cumsum([0] + [len(colour) for colour in padded]).tolist()

    frame = Frame()
    settings = frame.buffer(
        "settings", struct.pack("8fI12x", 0, -9.81, 0, H, BIAS_RATE, SOFTNESS, MAX_PUSH, DAMPING, count)
    )
    poses, velocities = frame.buffer("poses", pose), frame.buffer("velocities", velocity)
    masses, world_masses = frame.buffer("masses", mass), frame.buffer("world_masses", 64 * count)
    manifolds, transforms = frame.buffer("manifolds", np.concatenate(padded)), frame.buffer("transforms", 48 * count)
    constraints = frame.buffer("constraints", CONSTRAINT_BYTES * starts[-1])
    impulses = frame.buffer("impulses", IMPULSE_BYTES * starts[-1])
    inertia, prepare = frame.kernel("inertia", UPDATE_INERTIA), frame.kernel("prepare", PREPARE)
    forces, move = frame.kernel("forces", INTEGRATE_FORCES), frame.kernel("positions", INTEGRATE_POSITIONS)
    warm_start = frame.kernel("warm_start", WARM_START)
    solve, relax = frame.kernel("solve", SOLVE, use_bias=1), frame.kernel("relax", SOLVE, use_bias=0)

    def each_colour(kernel: str, *extra: str) -> None:
        for start, colour in zip(starts, colours):
            slices: list[Range] = [
                (name, start * stride, len(colour) * stride)
                for name, stride in (
                    (manifolds, MANIFOLD.itemsize),
                    (constraints, CONSTRAINT_BYTES),
                    (impulses, IMPULSE_BYTES),
                )
            ]
            frame.dispatch(kernel, (len(colour) + 63) // 64, *slices, world_masses, velocities, *extra)

    groups = (count + 63) // 64
    frame.dispatch(inertia, groups, settings, poses, masses, world_masses)
    frame.dispatch(prepare, (starts[-1] + 63) // 64, manifolds, poses, world_masses, constraints)
    for _ in range(substeps):
        frame.dispatch(forces, groups, settings, world_masses, velocities)
        each_colour(warm_start)
        for _ in range(iterations):
            each_colour(solve, poses, settings)
        frame.dispatch(move, groups, settings, velocities, poses)
        each_colour(relax, poses, settings)
    frame.dispatch(frame.kernel("transforms", WRITE_TRANSFORMS), groups, poses, transforms)
    frame.output(poses)
    frame.output(transforms)
    frame.output(velocities, tolerance=2e-2)
    frame.output(impulses, tolerance=2e-2)

    def check(results: Results) -> None:
        got = results["velocities"].reshape(count, 8)[:, [0, 1, 2, 4, 5, 6]]
        np.testing.assert_allclose(got, reference(pose, velocity, mass, colours), atol=2e-3)
        np.testing.assert_array_equal(results["transforms"][3::4], results["poses"].reshape(count, 8)[:, :3].ravel())

    frame.check = check if size == "test" else None
    return frame
