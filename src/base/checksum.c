/* checksum.c: CRC32C, the ring's 64-bit checksum, and SipHash. */
#include "base/checksum.h"

#include <endian.h>
#include <string.h>

#define CASTAGNOLI_REVERSED 0x82f63b78U
#define GOLDEN_RATIO UINT64_C(0x9e3779b97f4a7c15)

SL_INLINE uint64_t load_word(const unsigned char *bytes)
{
	uint64_t word;

	memcpy(&word, bytes, sizeof(word));
	return le64toh(word);
}

/* Also finishes the last bytes for the CPU's instruction, which takes whole words. */
static uint32_t crc_bytes(uint32_t state, const unsigned char *bytes, size_t length)
{
	while (length--) {
		state ^= *bytes++;
		for (int bit = 0; bit < 8; bit++)
			state = (state >> 1) ^ (state & 1 ? CASTAGNOLI_REVERSED : 0);
	}
	return state;
}

#if defined(__x86_64__)
static bool has_crc_instruction(void)
{
	return __builtin_cpu_supports("sse4.2");
}

SL_INLINE uint32_t crc_word(uint64_t state, uint64_t word)
{
	__asm__("crc32q %1, %0" : "+r"(state) : "r"(word));
	return (uint32_t)state;
}
#elif defined(__aarch64__)
#include <sys/auxv.h>

static bool has_crc_instruction(void)
{
	return getauxval(AT_HWCAP) & HWCAP_CRC32;
}

SL_INLINE uint32_t crc_word(uint32_t state, uint64_t word)
{
	__asm__(".arch_extension crc\n\tcrc32cx %w0, %w0, %x1" : "+r"(state) : "r"(word));
	return state;
}
#else
#define has_crc_instruction() false
#define crc_word(state, word) (state)
#endif

uint32_t sl_crc32c(uint32_t crc, const void *data, size_t length)
{
	const unsigned char *bytes = data;
	uint32_t state = ~crc;

	if (has_crc_instruction())
		for (; length >= 8; bytes += 8, length -= 8)
			state = crc_word(state, load_word(bytes));
	return ~crc_bytes(state, bytes, length);
}

/* A bijection in which each bit of the result depends on every bit of `x` (Stafford's mix 13). */
SL_INLINE uint64_t scramble(uint64_t x)
{
	x = (x ^ (x >> 30)) * UINT64_C(0xbf58476d1ce4e5b9);
	x = (x ^ (x >> 27)) * UINT64_C(0x94d049bb133111eb);
	return x ^ (x >> 31);
}

/* Each word is scrambled with a key of its own position, so the words need not wait for each other,
 * and a change in just one of them always shows. */
uint64_t sl_checksum64(uint64_t salt, const void *data, size_t length)
{
	const unsigned char *bytes = data;
	uint64_t key = scramble(salt + GOLDEN_RATIO), sum = key + length;

	for (size_t at = 0; at < length; at += 8) {
		key += GOLDEN_RATIO;
		sum += scramble(load_word(bytes + at) ^ key);
	}
	return sum;
}

SL_INLINE uint64_t rotate(uint64_t word, unsigned bits)
{
	return word << bits | word >> (64 - bits);
}

static void sip_rounds(uint64_t v[4], unsigned rounds)
{
	while (rounds--) {
		v[0] += v[1];
		v[2] += v[3];
		v[1] = rotate(v[1], 13) ^ v[0];
		v[3] = rotate(v[3], 16) ^ v[2];
		v[0] = rotate(v[0], 32) + v[3];
		v[2] += v[1];
		v[1] = rotate(v[1], 17) ^ v[2];
		v[3] = rotate(v[3], 21) ^ v[0];
		v[2] = rotate(v[2], 32);
	}
}

static void sip_absorb(uint64_t v[4], uint64_t word)
{
	v[3] ^= word;
	sip_rounds(v, 2);
	v[0] ^= word;
}

uint64_t sl_siphash(const uint8_t key[16], const void *data, size_t length)
{
	uint64_t low = load_word(key), high = load_word(key + 8), last = (uint64_t)length << 56;
	uint64_t v[4] = { low ^ UINT64_C(0x736f6d6570736575), high ^ UINT64_C(0x646f72616e646f6d),
		          low ^ UINT64_C(0x6c7967656e657261), high ^ UINT64_C(0x7465646279746573) };
	const unsigned char *bytes = data;

	for (; length >= 8; bytes += 8, length -= 8)
		sip_absorb(v, load_word(bytes));
	while (length--)
		last |= (uint64_t)bytes[length] << 8 * length;
	sip_absorb(v, last);
	v[2] ^= 0xff;
	sip_rounds(v, 4);
	return v[0] ^ v[1] ^ v[2] ^ v[3];
}
