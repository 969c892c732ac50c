// launch: grid=2, block=32
__global__ void quantise(const float* X, int* R, float* F) {
    const int id = blockIdx.x * 32 + threadIdx.x;
    const float4 v = __ldg(reinterpret_cast<const float4*>(X) + id);
    float peak = fmaxf(fmaxf(fabsf(v.x), fabsf(v.y)), fmaxf(fabsf(v.z), fabsf(v.w)));
    for (int d = 1; d < 8; d *= 2) peak = fmaxf(peak, __shfl_xor_sync(~0u, peak, d));
    const auto code = [scale = 127 / peak](float x) { return static_cast<signed char>(__float2int_rn(x * scale)); };
    reinterpret_cast<char4*>(R)[id] = make_char4(code(v.x), code(v.y), code(v.z), code(v.w));
    F[id] = peak / 127;
}
