"""Plait's spelling of what a user of Taichi writes from habit, for error messages."""

_RANDOM = "Write rng = pt.Generator(seed, i) in the loop, and then rng.random() or rng.normal()."
_NUMPY = {
    "Vector": "np.array([...])", "Matrix": "np.array([[...], ...])", "cast": "v.astype(dtype), or np.float32(v)",
    "select": "np.where", "atan2": "np.arctan2", "asin": "np.arcsin", "acos": "np.arccos", "rsqrt": "1 / np.sqrt(v)",
    "svd": "pt.signed_svd", "polar_decompose": "pt.polar", "sym_eig": "np.linalg.eigh", "solve": "np.linalg.solve",
    "ndrange": "pt.grid", "grouped": "for p in x", "static": "the argument itself; loops over tuples are unrolled",
    "min": "min or np.minimum", "max": "max or np.maximum", "atomic_add": "x[p] += v, or pt.atomic_add(x, p, v)",
    "func": "a plain function, without a decorator", "f32": "np.float32", "f64": "np.float64", "i32": "np.int32",
    "activate": "x.activate(p)", "deactivate": "x.deactivate(p)", "is_active": "x.is_active(p)",
    "append": "x.append(prefix, value)", "length": "x.length(prefix)", "clamp": "np.clip",
    "normalize": "v / np.linalg.norm(v)", "mix": "a + t * (b - a)", "template": "no annotation",
    "init": "nothing: there is no set-up", "data_oriented": "a plain class", "dataclass": "dataclasses.dataclass",
}  # fmt: skip

ATTRIBUTES = {
    **{name: f"Index it, as in v[{place}]." for place, name in enumerate("xyzw")},
    **{name: f"Slice it, as in v[:{len(name)}]." for name in ("xy", "xyz")},
    "norm": "Write np.linalg.norm(v).",
    "norm_sqr": "Write v @ v.",
    "norm_inv": "Write 1 / np.linalg.norm(v).",
    "normalized": "Write v / np.linalg.norm(v).",
    "cross": "Write np.cross(v, w).",
    "outer_product": "Write np.outer(v, w).",
    "determinant": "Write np.linalg.det(m).",
    "inverse": "Write np.linalg.inv(m).",
    "cast": "Write v.astype(dtype).",
    "from_numpy": "Write x[...] = array, or pass the array itself to the kernel.",
    "from_torch": "Write pt.copy(tensor, x), or pass the tensor itself to the kernel.",
    "to_torch": "Write torch.from_dlpack(x).",
    "copy_from": "Write pt.copy(source, x).",
    "deactivate_all": "Write x.clear().",
}
"""Of a vector or a field."""


def for_function(name: str) -> str | None:
    """For `ti.name`."""
    return _RANDOM if name in ("random", "randn") else f"Write {_NUMPY[name]}." if name in _NUMPY else None
