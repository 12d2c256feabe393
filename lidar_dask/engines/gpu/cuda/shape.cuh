// From a neighbourhood's moments to its eigenvalues, its normal and the features. All in float64.

#include "neighbourhood.cuh"

constexpr double PI = 3.14159265358979323846;

struct Vector {
    double x, y, z;

    INLINE double dot(const Vector& other) const { return x * other.x + y * other.y + z * other.z; }
    INLINE Vector cross(const Vector& other) const {
        return {y * other.z - z * other.y, z * other.x - x * other.z, x * other.y - y * other.x};
    }
};

INLINE Vector longer(const Vector& a, const Vector& b) { return b.dot(b) > a.dot(a) ? b : a; }

struct Symmetric {
    double xx, xy, xz, yy, yz, zz;

    // Largest first, by the trigonometric solution of the characteristic cubic.
    INLINE Vector eigenvalues() const {
        double mean = (xx + yy + zz) / 3, a = xx - mean, b = yy - mean, c = zz - mean;
        double spread = sqrt((a * a + b * b + c * c + 2 * (xy * xy + xz * xz + yz * yz)) / 6);
        if (spread == 0) return {mean, mean, mean};
        double determinant = a * (b * c - yz * yz) - xy * (xy * c - yz * xz) + xz * (xy * yz - b * xz);
        double cosine = cos(acos(fmin(fmax(determinant / (2 * spread * spread * spread), -1.0), 1.0)) / 3);
        double side = sqrt(3 * (1 - cosine) * (1 + cosine));
        double first = mean + 2 * spread * cosine;
        double second = fmin(fmax(mean - spread * (cosine - side), 0.0), first);
        return {first, second, fmin(fmax(mean - spread * (cosine + side), 0.0), second)};
    }

    // The unit eigenvector of the smallest eigenvalue, pointing up. Where that is repeated, any of them.
    INLINE Vector normal(const Vector& values) const {
        Vector a = {xx - values.z, xy, xz}, b = {xy, yy - values.z, yz}, c = {xz, yz, zz - values.z};
        Vector n = longer(longer(a.cross(b), a.cross(c)), b.cross(c));
        double floor = 1e-12 * values.x * values.x;
        if (n.dot(n) <= floor * floor) {
            Vector row = longer(longer(a, b), c);
            n = row.dot(row) <= floor ? Vector{0, 0, 1} : longer(row.cross({1, 0, 0}), row.cross({0, 1, 0}));
        }
        double inverse = 1 / sqrt(n.dot(n));
        n = {denoised(n.x * inverse), denoised(n.y * inverse), denoised(n.z * inverse)};
        return (n.z != 0 ? n.z : n.y != 0 ? n.y : n.x) < 0 ? Vector{-n.x, -n.y, -n.z} : n;
    }

    INLINE static double denoised(double component) { return fabs(component) < NORMAL_NOISE ? 0 : component; }
};

INLINE double entropy_term(double share) { return share == 0 ? 0 : -share * log(share); }

// Undefined parts are NaN, and so is every feature computed from them.
struct Shape {
    Symmetric covariance;
    Vector values;

    INLINE Shape(const Neighbourhood& hood, const Weights& w, double per_metre) {
        double n = hood.count, x = hood.x, y = hood.y, z = hood.z, divisor = (n * per_metre) * (n * per_metre);
        covariance = {(n * hood.xx.value() - x * x) * (w.x * w.x) / divisor, (n * hood.xy.value() - x * y) * (w.x * w.y) / divisor,
                      (n * hood.xz.value() - x * z) * (w.x * w.z) / divisor, (n * hood.yy.value() - y * y) * (w.y * w.y) / divisor,
                      (n * hood.yz.value() - y * z) * (w.y * w.z) / divisor, (n * hood.zz.value() - z * z) * (w.z * w.z) / divisor};
        values = covariance.eigenvalues();
        if (hood.count < 3 || !(values.x > 0)) values = {not_a_number(), not_a_number(), not_a_number()};
    }

    INLINE double sum() const { return values.x + values.y + values.z; }
    INLINE bool has_normal() const { return values.y >= LINE_RATIO * values.x; }
    INLINE Vector normal() const {
        return has_normal() ? covariance.normal(values) : Vector{not_a_number(), not_a_number(), not_a_number()};
    }
    INLINE double entropy() const {
        return entropy_term(values.x / sum()) + entropy_term(values.y / sum()) + entropy_term(values.z / sum());
    }
};

INLINE u64 packed_normal(const Shape& shape) {
    if (!shape.has_normal()) return 0;
    Vector n = shape.normal();
    constexpr u64 FIELD = (1 << NORMAL_BITS) - 1;
    return ((i64)rint(n.x * NORMAL_STEPS) & FIELD) | ((i64)rint(n.y * NORMAL_STEPS) & FIELD) << NORMAL_BITS |
           ((i64)rint(n.z * NORMAL_STEPS) & FIELD) << 2 * NORMAL_BITS;
}

// One point's output row, for one scale.
struct Row {
    float* values;
    const int* slots;
    u32 step;  // between the mantissas that a rounded value may have

    INLINE bool wants(int feature) const { return slots[feature] >= 0; }
    INLINE void put_count(int feature, float value) const {
        if (wants(feature)) values[slots[feature]] = value;
    }
    INLINE void put(int feature, double exact) const {
        if (!wants(feature)) return;
        u32 bits = __float_as_uint((float)exact + 0.0f);  // no negative zero, and below, one NaN
        bits = (bits + step / 2) & ~(step - 1);
        values[slots[feature]] = exact == exact ? __uint_as_float(bits) : not_a_number();
    }
};

INLINE double ratio(double a, double b) { return b == 0 ? not_a_number() : a / b; }
INLINE double saturated(double metres) { return metres < 0 ? 0 : metres > FULL_HEIGHT ? 1 : metres / FULL_HEIGHT; }

// `radius` is the neighbourhood's bound, or infinite where the farthest neighbour is to stand for it.
INLINE void put_features(const Row& row, const Neighbourhood& hood, const Weights& w, double per_metre, double radius,
                         float height, float drop) {
    Shape shape(hood, w, per_metre);
    Vector l = shape.values, n = shape.normal();
    double planarity = (l.y - l.z) / l.x, extent = sqrt(hood.farthest / (per_metre * per_metre));
    if (hood.count == 0) extent = not_a_number();
    double r = radius == infinity() ? extent : radius;
    row.put(F_NORMAL_X, n.x);
    row.put(F_NORMAL_Y, n.y);
    row.put(F_NORMAL_Z, n.z);
    row.put(F_CURVATURE, l.z / shape.sum());
    row.put(F_PLANARITY, planarity);
    row.put(F_VERTICALITY, 1 - n.z);
    row.put(F_DENSITY, ratio(hood.count, 4 * PI / 3 * r * r * r));
    row.put(F_EIGENVALUE_1, l.x);
    row.put(F_EIGENVALUE_2, l.y);
    row.put(F_EIGENVALUE_3, l.z);
    row.put(F_LINEARITY, (l.x - l.y) / l.x);
    row.put(F_SPHERICITY, l.z / l.x);
    row.put(F_ANISOTROPY, (l.x - l.z) / l.x);
    if (row.wants(F_OMNIVARIANCE)) row.put(F_OMNIVARIANCE, cbrt(l.x * l.y * l.z));
    if (row.wants(F_EIGENENTROPY)) row.put(F_EIGENENTROPY, shape.entropy());
    row.put(F_NEIGHBORHOOD_EXTENT, extent);
    row.put(F_SUM_EIGENVALUES, shape.sum());
    row.put(F_HORIZONTALITY, n.z);
    if (row.wants(F_SURFACE_ROUGHNESS)) {
        double divisor = hood.count * per_metre;
        row.put(F_SURFACE_ROUGHNESS, fabs(n.dot({hood.x * w.x / divisor, hood.y * w.y / divisor, hood.z * w.z / divisor})));
    }
    if (row.wants(F_VERTICAL_STD) || row.wants(F_HEIGHT_EXTENT_RATIO)) {
        row.put(F_VERTICAL_STD, sqrt(shape.covariance.zz));
        row.put(F_HEIGHT_EXTENT_RATIO, ratio(sqrt(shape.covariance.zz), extent));
    }
    row.put_count(F_NEIGHBOR_COUNT, hood.count);
    row.put(F_WALL_SCORE, planarity * (1 - n.z));
    row.put(F_ROOF_SCORE, planarity * n.z * saturated(height));
    row.put(F_OVERHANG_INDICATOR, planarity * n.z * saturated(drop));
    if (TENSOR) {
        const i64* t = hood.tensor;
        double trace = shape.has_normal() && hood.normal_count ? (double)(t[0] + t[3] + t[5]) : not_a_number();
        Symmetric mean = {t[0] / trace, t[1] / trace, t[2] / trace, t[3] / trace, t[4] / trace, t[5] / trace};
        Vector turned = {n.dot({mean.xx, mean.xy, mean.xz}), n.dot({mean.xy, mean.yy, mean.yz}),
                         n.dot({mean.xz, mean.yz, mean.zz})};
        Vector mu = mean.eigenvalues();
        bool defined = trace == trace;
        row.put(F_NORMAL_VARIATION, defined ? fmax(1 - n.dot(turned), 0.0) : trace);
        row.put(F_EDGE_STRENGTH, defined ? 2 * (mu.y - mu.z) : trace);
        row.put(F_CORNER_LIKELIHOOD, defined ? 3 * mu.z : trace);
    }
}
