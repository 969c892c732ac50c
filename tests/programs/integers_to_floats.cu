// tolerance: 0
// launch: grid=1, block=32
__global__ void convert(const int* I, float* F, double* D) {
    const int t = threadIdx.x, i = I[t];
    const long long wide = reinterpret_cast<const long long*>(I)[t] >> t;
    const float floats[] = {__int2float_rz(i), __int2float_rd(i), __uint2float_ru(i), __ll2float_rn(wide),
                            __ll2float_ru(wide), __ull2float_rz(wide), __double2float_rd(wide), __double2float_ru(i)};
    const double doubles[] = {__ll2double_rn(wide), __ll2double_rz(wide), __ll2double_rd(wide), __ull2double_ru(wide)};
    for (int k = 0; k < 8; k++) F[32 * k + t] = floats[k];
    for (int k = 0; k < 4; k++) D[32 * k + t] = doubles[k];
}
