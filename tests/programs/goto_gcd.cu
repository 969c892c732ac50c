/* Stein's algorithm, entered in the middle of its loop. */
// launch: grid=1, block=256
__global__ void gcd(const int *I, int *R)
{
	unsigned u = (I[threadIdx.x] & 0xfff) * 6 + 6, v = (I[threadIdx.x + 256] & 0xfff) * 15 + 15;
	int twos = __ffs(u | v) - 1, steps = 0;

	u >>= __ffs(u) - 1;
	if (v & 1)
		goto compare;
halve:
	v >>= 1;
	steps++;
	if (!(v & 1))
		goto halve;
compare:
	if (u > v) {
		unsigned t = u; u = v; v = t;
	}
	if ((v -= u) != 0)
		goto halve;
	R[threadIdx.x] = (u << twos) * 100 + steps;
}
