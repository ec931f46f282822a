"""The longer entries of the table of scalar operations. Each follows NumPy's own loop."""

from math import exp as real_exp

import numpy as np

from mpishard.ops.loops.terms import (
    Complex,
    Fault,
    Term,
    call,
    is_finite,
    is_infinite,
    pick,
    rarely,
)

_LARGEST_EXPONENT = 709


def converted(x: Term | Complex, kind: str) -> Term | Complex:
    if kind[0] == "c":
        part = f"f{int(kind[1:]) // 2}"
        real = (x.real if isinstance(x, Complex) else x).to(part)
        return Complex(real, x.imag.to(part) if isinstance(x, Complex) else real.like(0))
    if isinstance(x, Complex):
        return (x.real != 0) | (x.imag != 0) if kind == "b1" else converted(x.real, kind)
    return _truncated(x, kind) if x.kind[0] == "f" and kind[0] in "iu" else x.to(kind)


def _truncated(x: Term, kind: str) -> Term:
    """What does not fit becomes the least integer of a register, as on x86."""
    register = "i8" if kind in ("u4", "i8", "u8") else "i4"
    least = int(np.iinfo(register).min)
    if kind == "u8":
        high = x >= -least
        low = _truncated(pick(high, x + least, x), register).to(kind)
        return low ^ (high.to(kind) << 63)
    fits = (x >= least) & (x < -least)
    x.tape.flag(Fault.INVALID, ~fits)
    return pick(fits, x, least).to(register).to(kind)


def integer_divmod(a: Term, b: Term) -> tuple[Term, Term]:
    a.tape.flag(Fault.DIVIDE, b == 0)
    if a.kind[0] == "u":
        divisor = pick(b == 0, 1, b)
        return pick(b == 0, 0, a / divisor), a % divisor
    divisor = pick((b == 0) | (b == -1), 1, b)  # The processor would trap on either.
    rest = a % divisor
    is_short = (rest != 0) & ((rest < 0) != (b < 0))
    quotient = pick(b == -1, -a, a / divisor - is_short.to(a.kind))
    return pick(b == 0, 0, quotient), pick(is_short, rest + b, rest)


def integer_quotient(a: Term, b: Term) -> Term:
    found = integer_divmod(a, b)[0]
    if a.kind[0] == "i":
        a.tape.flag(Fault.OVERFLOW, (b == -1) & (a < 0) & (found < 0))
    return found


def remainder(a: Term, b: Term) -> Term:
    rest = a % b
    other_sign = (rest < 0) != (b < 0)
    return pick(rest == 0, call("copysign", a.like(0), b), rest + pick(other_sign, b, 0))


def quotient(a: Term, b: Term) -> Term:
    rest = a % b
    near = (a - rest) / pick(b == 0, 1, b) - ((rest != 0) & ((rest < 0) != (b < 0))).to(a.kind)
    found = call("floor", near)
    found = pick(near - found > 0.5, found + 1, found)
    return pick(b == 0, a / b, pick(near == 0, call("copysign", near, a / b), found))


def left_shift(a: Term, b: Term) -> Term:
    return pick(_is_in_word(b), a << pick(_is_in_word(b), b, 0), 0)


def right_shift(a: Term, b: Term) -> Term:
    shifted = a >> pick(_is_in_word(b), b, 8 * int(a.kind[1]) - 1)
    return shifted if a.kind[0] == "i" else pick(_is_in_word(b), shifted, 0)


def _is_in_word(count: Term) -> Term:
    return count.to(f"u{count.kind[1]}") < 8 * int(count.kind[1])


# The library takes unusual operands one at a time. The next three keep the common kinds from it.


def exp(x: Term) -> Term:
    vanishes = x < (-746 if x.kind == "f8" else -104)
    return pick(vanishes, 0, call("exp", pick(vanishes, 0, x)))


def power(x: Term, y: Term) -> Term:
    is_whole, is_zero = call("floor", y) == y, (x == 0) & (y > 0)
    is_odd = is_whole & (call("floor", y * 0.5) * 2 != y)
    found = pick(is_zero, 0, call("pow", pick(is_zero, 1, pick(is_whole, abs(x), x)), y))
    return pick(is_odd, call("copysign", found, x), found)


def periodic(name: str, x: Term) -> Term:
    if x.kind == "f8":
        return call(name, x)
    is_far = abs(x) > 8192
    return rarely(is_far, call(name, x.to("f8")).to(x.kind), call(name, pick(is_far, 0, x)))


def unbounded(name: str, x: Term) -> Term:
    """The library would call it an overflow that infinity stays what it is."""
    stays = is_infinite(x) if name == "asinh" else x >= float("inf")
    return pick(stays, x, call(name, pick(stays, 1, x)))


def complex_product(a: Complex, b: Complex) -> Complex:
    return Complex(
        call("fma", a.real, b.real, -(a.imag * b.imag)),
        call("fma", a.real, b.imag, a.imag * b.real),
    )


def complex_quotient(a: Complex, b: Complex) -> Complex:
    """By Smith's method, which scales by the larger part of the divisor."""
    is_wide = abs(b.real) >= abs(b.imag)
    large, small = pick(is_wide, b.real, b.imag), pick(is_wide, b.imag, b.real)
    first, second = pick(is_wide, a.real, a.imag), pick(is_wide, a.imag, a.real)
    is_zero = is_wide & (large == 0)
    ratio = small / pick(is_zero, 1, large)
    scale = 1 / pick(is_zero, 0, large + small * ratio)
    real = first + second * ratio
    imag = pick(is_wide, second - first * ratio, first * ratio - second)
    return Complex(pick(is_zero, a.real, real) * scale, pick(is_zero, a.imag, imag) * scale)


def complex_reciprocal(z: Complex) -> Complex:
    is_wide = abs(z.imag) <= abs(z.real)
    large, small = pick(is_wide, z.real, z.imag), pick(is_wide, z.imag, z.real)
    ratio = small / large
    norm = large + small * ratio
    real = pick(is_wide, 1, ratio) / norm
    with np.errstate(all="ignore"):
        if np.isinf(np.reciprocal(0j)):  # Older versions of NumPy give NaN.
            real = pick((large == 0) & (small == 0), np.inf, real)
    return Complex(real, -pick(is_wide, ratio, 1) / norm)


def modulus(z: Complex) -> Term:
    """It is scaled only where a square would leave the range."""
    x, y, limit = abs(z.real), abs(z.imag), 1e150 if z.real.kind == "f8" else 1e18
    large, small = pick(x > y, x, y), pick(x > y, y, x)
    ratio = small / pick(large > 0, large, 1)
    scaled = call("sqrt", call("fma", ratio, ratio, 1)) * large
    scaled = pick(is_infinite(x) | is_infinite(y), float("inf"), scaled)
    x, y = (pick(each > limit, limit, each) for each in (x, y))
    plain = call("sqrt", call("fma", x, x, y * y))
    return rarely(~(plain > 1 / limit) | (plain >= limit / 2), scaled, plain)


def complex_exp(z: Complex) -> Complex:
    x, y = z.real.to("f8"), z.imag.to("f8")  # In single precision the errors would add up.
    turn = Complex(call("cos", y), call("sin", y))
    is_no_phase, factor, far = x != 0, call("exp", x), _far_exp(x, y, turn)
    is_far = ~(abs(x) <= _LARGEST_EXPONENT)
    scaled = [rarely(is_far, a, b * factor) for a, b in zip(far, turn)]
    parts = [rarely(is_no_phase, a, b) for a, b in zip(scaled, turn)]
    return Complex(*(each.to(z.real.kind) for each in parts))


def _far_exp(x: Term, y: Term, turn: Complex) -> Complex:
    """The factor may overflow where the product does not, so it is applied in three parts."""
    for _ in range(2):
        is_large = (x > _LARGEST_EXPONENT) & is_finite(x)
        factor = pick(is_large, real_exp(_LARGEST_EXPONENT), x.like(1))
        turn = Complex(turn.real * factor, turn.imag * factor)
        x = pick(is_large, x - _LARGEST_EXPONENT, x)
    factor = call("exp", x)
    real, imag = turn.real * factor, turn.imag * pick(y == 0, 1, factor)
    is_limit, zero = is_infinite(x) & ~is_finite(y), call("copysign", x.like(0), y)
    return Complex(pick(is_limit, factor, real), pick(is_limit & (x < 0), zero, imag))
