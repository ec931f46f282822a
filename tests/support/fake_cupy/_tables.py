"""Which names and parameters CuPy 14.3 has.

A row is `functions: parameters`, where `=` marks an optional one. A deeper line continues a row.
"""

SHARED = """
bool bool_ broadcast_shapes byte cdouble complex128 complex64 complexfloating csingle double dtype e
euler_gamma finfo float16 float32 float64 floating generic get_printoptions half iinfo index_exp
inexact inf int16 int32 int64 int8 int_ intc integer intp isdtype issubdtype iterable long longlong
mintypecode nan ndindex newaxis number pi printoptions promote_types s_ set_printoptions short
signedinteger single typename ubyte uint uint16 uint32 uint64 uint8 uintc uintp ulong ulonglong
unsignedinteger ushort
"""

TOP_UFUNCS = """
abs absolute acos acosh add arccos arccosh arcsin arcsinh arctan arctan2 arctanh asin asinh atan
atan2 atanh bitwise_and bitwise_count bitwise_invert bitwise_left_shift bitwise_not bitwise_or
bitwise_right_shift bitwise_xor cbrt ceil conj conjugate copysign cos cosh deg2rad degrees divide
divmod equal exp exp2 expm1 fabs float_power floor floor_divide fmax fmin fmod frexp gcd greater
greater_equal heaviside hypot invert isfinite isinf isnan lcm ldexp left_shift less less_equal log
log10 log1p log2 logaddexp logaddexp2 logical_and logical_not logical_or logical_xor maximum minimum
mod modf multiply negative nextafter not_equal positive pow power rad2deg radians reciprocal
remainder right_shift rint sign signbit sin sinh sqrt square subtract tan tanh true_divide trunc
"""

TOP = """
all amax amin any max min nanmax nanmin ptp: a axis= out= keepdims=
allclose isclose: a b rtol= atol= equal_nan=
angle: z deg=
append: arr values axis=
arange: start stop= step= dtype=
argmax argmin mean nanargmax nanargmin nanmean nanprod nansum prod sum: a axis= dtype= out=
    keepdims=
argpartition partition: a kth axis=
argsort sort: a axis= kind=
argwhere flatnonzero fliplr flipud min_scalar_type ndim nonzero shape sort_complex: a
around round: a decimals= out=
array_equal: a1 a2 equal_nan=
array_equiv polyadd polymul polysub: a1 a2
array_split split: ary indices_or_sections axis=
asarray_chkfinite: a dtype= order=
ascontiguousarray asfortranarray: a dtype=
astype: x dtype * copy=
atleast_1d atleast_2d atleast_3d: *arys
average: a axis= weights= returned= * keepdims=
bartlett blackman hamming hanning: M
bincount: x weights= minlength=
broadcast_arrays ix_: *args
broadcast_to: array shape
can_cast: from_ to casting=
choose: a choices out= mode=
clip: a a_min a_max out=
column_stack dstack: tup
common_type: *arrays
compress: condition a axis= out=
concat concatenate stack: tup axis= out= * dtype= casting=
convolve correlate: a v mode=
copy ravel: a order=
corrcoef: a y= rowvar= bias= ddof= * dtype=
count_nonzero flip size squeeze: a axis=
cov: a y= rowvar= bias= ddof= fweights= aweights= * dtype=
cross: a b axisa= axisb= axisc= axis=
cumprod cumsum nancumprod nancumsum: a axis= dtype= out=
cumulative_prod cumulative_sum: x * axis= dtype= out= include_initial=
delete: arr indices axis=
diag diagflat: v k=
diag_indices: n ndim=
diag_indices_from: arr
diagonal: a offset= axis1= axis2=
diff: a n= axis= prepend= append=
digitize: x bins right=
dot outer: a b out=
dsplit hsplit vsplit: ary indices_or_sections
ediff1d: arr to_end= to_begin=
einsum: *operands dtype= optimize=
empty_like: prototype dtype= order= subok= shape=
expand_dims: a axis
extract: condition a
eye: N M= k= dtype= order=
fill_diagonal: a val wrap=
fix i0 iscomplex iscomplexobj isreal isrealobj matrix_transpose sinc unique_all unique_counts
    unique_inverse unique_values: x
full: shape fill_value dtype= order=
full_like: a fill_value dtype= order= subok= shape=
gradient: f *varargs axis= edge_order=
histogram2d: x y bins= range= weights= density=
histogram: x bins= range= density= weights=
histogramdd: sample bins= range= weights= density=
hstack row_stack vstack: tup * dtype= casting=
identity: n dtype=
imag real: val
indices: dimensions dtype=
inner kron vdot: a b
interp: x xp fp left= right= period=
intersect1d: arr1 arr2 assume_unique= return_indices=
isin: element test_elements assume_unique= invert=
isneginf isposinf: x out=
isscalar: element
kaiser: M beta
lexsort: keys
linspace: start stop num= endpoint= retstep= dtype= axis=
logspace: start stop num= endpoint= base= dtype= axis=
matmul: a b out= * dtype= casting= axes=
median nanmedian: a axis= out= overwrite_input= keepdims=
meshgrid: *xi copy= sparse= indexing=
moveaxis: a source destination
nan_to_num: x copy= nan= posinf= neginf=
nanstd nanvar std var: a axis= dtype= out= ddof= keepdims=
ones zeros: shape dtype= order=
ones_like zeros_like: a dtype= order= subok= shape=
packbits unpackbits: a axis= bitorder=
pad: array pad_width mode=
percentile quantile: a q axis= out= overwrite_input= method= keepdims= * interpolation=
permute_dims transpose: a axes=
place: arr mask vals
poly: seq_of_zeros
polyfit: x y deg rcond= full= w= cov=
polyval: p x
put: a ind v mode=
put_along_axis: arr indices values axis
putmask: a mask values
ravel_multi_index: multi_index dims mode= order=
real_if_close: a tol=
repeat: a repeats axis=
require: a dtype= requirements=
reshape: a shape= order= * newshape= copy=
resize: a new_shape
result_type: *arrays_and_dtypes
roll: a shift axis=
rollaxis: a axis start=
roots: p
rot90: a k= axes=
searchsorted: a v side= sorter=
select: condlist choicelist default=
setdiff1d setxor1d: ar1 ar2 assume_unique=
swapaxes: a axis1 axis2
take: a indices axis= out=
take_along_axis: a indices axis
tensordot: a b axes=
tile: A reps
trace: a offset= axis1= axis2= dtype= out=
trapezoid: y x= dx= axis=
tri: N M= k= dtype=
tril triu: m k=
tril_indices triu_indices: n k= m=
tril_indices_from triu_indices_from: arr k=
trim_zeros: filt trim=
union1d: arr1 arr2
unique: ar return_index= return_inverse= return_counts= axis= * equal_nan=
unravel_index: indices dims order=
unwrap: p discont= axis= * period=
vander: x N= increasing=
where: condition *choices
"""

LINALG = """
cholesky det eig eigvals inv matrix_transpose slogdet: a
cond: x p=
cross: x1 x2 * axis=
eigh eigvalsh: a UPLO=
lstsq: a b rcond=
matmul solve: a b
matrix_power: M n
matrix_rank: M tol=
norm: x ord= axis= keepdims=
pinv: a rcond=
qr: a mode=
svd: a full_matrices= compute_uv=
tensordot tensorsolve: a b axes=
tensorinv: a ind=
"""

FFT = """
fft hfft ifft ihfft irfft rfft: a n= axis= norm=
fft2 fftn ifft2 ifftn irfft2 irfftn rfft2 rfftn: a s= axes= norm=
fftfreq rfftfreq: n d=
fftshift ifftshift: x axes=
"""

STRIDE_TRICKS = """
as_strided: x shape= strides=
sliding_window_view: x window_shape axis= * subok= writeable=
"""

SCIPY_FFT = """
dct dst idct idst: x type= n= axis= norm= overwrite_x=
dctn dstn idctn idstn: x type= s= axes= norm= overwrite_x=
fft hfft ifft ihfft irfft rfft: x n= axis= norm= overwrite_x=
fft2 fftn hfft2 hfftn ifft2 ifftn ihfft2 ihfftn irfft2 irfftn rfft2 rfftn: x s= axes= norm=
    overwrite_x=
fftfreq rfftfreq: n d=
fftshift ifftshift: x axes=
fht: a dln mu offset= bias=
ifht: A dln mu offset= bias=
next_fast_len: target real=
"""

SCIPY_LINALG = """
solve_triangular: a b trans= lower= unit_diagonal= overwrite_b= check_finite=
"""

SPECIAL_UFUNCS = """
agm bdtr bdtrc bdtri beta betainc betaincinv betaln binom boxcox boxcox1p cbrt chdtr chdtrc chdtri
cosdg cosm1 cotdg dawsn digamma ellipeinc ellipj ellipk ellipkinc ellipkm1 entr erf erfc erfcinv
erfcx erfi erfinv exp1 exp10 exp2 expi expit expm1 expn exprel fdtr fdtrc fdtri gamma gammainc
gammaincc gammainccinv gammaincinv gammaln gammasgn gdtr gdtrc huber i0 i0e i1 i1e inv_boxcox
inv_boxcox1p j0 j1 k0 k0e k1 k1e kl_div log1p log_expit log_ndtr loggamma logit lpmv nbdtr nbdtrc
nbdtri ndtr ndtri ndtri_exp owens_t pdtr pdtrc pdtri poch pseudo_huber psi radian rel_entr rgamma
round shichi sici sindg tandg tklmbda voigt_profile wofz wright_bessel xlog1py xlogy y0 y1 yn zetac
"""

SPECIAL = """
lambertw: z k= tol=
log_softmax softmax: x axis=
logsumexp: a axis= b= keepdims= return_sign=
multigammaln: a d
polygamma: n x
sph_harm_y: n m theta phi * diff_n=
spherical_yn: n z derivative=
"""

METHODS = """
all any max min ptp: a axis= out= keepdims=
argmax argmin: a axis= out= dtype= keepdims=
argpartition partition: a kth axis=
argsort sort: a axis= kind=
choose: a choices out= mode=
clip: a min= max= out=
compress: a condition axis= out=
conj conjugate nonzero: a
cumprod cumsum: a axis= dtype= out=
diagonal: a offset= axis1= axis2=
dot: a b out=
flatten ravel: a order=
mean prod sum: a axis= dtype= out= keepdims=
put: a indices values mode=
repeat: a repeats axis=
reshape: a *shape order= copy=
round: a decimals= out=
searchsorted: a v side= sorter=
squeeze: a axis=
std var: a axis= dtype= out= ddof= keepdims=
swapaxes: a axis1 axis2
take: a indices axis= out=
trace: a offset= axis1= axis2= dtype= out=
transpose: a *axes
view: a dtype=
"""

# The dtypes for which `ufunc.at` exists.
AT = {
    "add": "i4 i8 u4 u8 f2 f4 f8",
    "subtract": "i4 u4",
    **dict.fromkeys(["maximum", "minimum"], "i4 i8 u4 u8 f4 f8"),
    **dict.fromkeys(["bitwise_and", "bitwise_or", "bitwise_xor"], "i4 i8 u4 u8"),
}

ARITHMETIC = """
add=add sub=subtract mul=multiply truediv=divide floordiv=floor_divide mod=remainder pow=power
lshift=left_shift rshift=right_shift and=bitwise_and or=bitwise_or xor=bitwise_xor divmod=divmod
matmul=matmul
"""

OTHER_OPERATORS = """
eq=equal ne=not_equal lt=less le=less_equal gt=greater ge=greater_equal
neg=negative pos=positive abs=absolute invert=invert
"""
