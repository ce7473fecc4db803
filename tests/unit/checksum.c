/* Checks CRC32C against published values, and that the ring's checksum sees torn frames. */
#include "unit.h"

#include "base/checksum.h"

UNIT_TEST(crc_matches_rfc_3720)
{
	unsigned char block[32] = { 0 };

	assert_int_equal(sl_crc32c(0, block, 0), 0);
	assert_int_equal(sl_crc32c(0, "123456789", 9), 0xe3069283);
	assert_int_equal(sl_crc32c(0, block, sizeof(block)), 0x8a9136aa);
	memset(block, 0xff, sizeof(block));
	assert_int_equal(sl_crc32c(0, block, sizeof(block)), 0x62a8ab43);
	for (size_t i = 0; i < sizeof(block); i++)
		block[i] = (unsigned char)i;
	assert_int_equal(sl_crc32c(0, block, sizeof(block)), 0x46dd794e);
}

/* Single bytes never take the CPU's instruction, so this also compares the two ways. */
UNIT_TEST(crc_continues_at_any_cut)
{
	unsigned char bytes[100];
	uint64_t seed = 1;
	uint32_t by_bytes = 0;

	for (size_t i = 0; i < sizeof(bytes); i++) {
		bytes[i] = (unsigned char)unit_random(&seed);
		by_bytes = sl_crc32c(by_bytes, &bytes[i], 1);
	}
	for (size_t cut = 0; cut <= sizeof(bytes); cut++)
		assert_int_equal(
			sl_crc32c(sl_crc32c(0, bytes, cut), bytes + cut, sizeof(bytes) - cut),
			by_bytes);
}

/* The value is part of the wire format. */
UNIT_TEST(checksum_is_the_same_everywhere)
{
	_Alignas(8) const char text[] = "sixteen bytes...";

	assert_int_equal(sl_checksum64(7, text, 16), UINT64_C(0x325074025ffce3e));
}

UNIT_TEST(checksum_sees_salt_length_and_order)
{
	uint64_t zeros[2] = { 0 }, forwards[] = { 1, 2 }, backwards[] = { 2, 1 };

	assert_int_not_equal(sl_checksum64(0, zeros, 16), 0);
	assert_int_not_equal(sl_checksum64(0, zeros, 16), sl_checksum64(1, zeros, 16));
	assert_int_not_equal(sl_checksum64(0, zeros, 16), sl_checksum64(0, zeros, 8));
	assert_int_not_equal(sl_checksum64(0, forwards, 16), sl_checksum64(0, backwards, 16));
}

/* Two flips, such as the signs of two doubles, cancel in a checksum that is too linear. */
UNIT_TEST(checksum_sees_any_two_flipped_bits)
{
	for (uint64_t salt = 0; salt < 8; salt++) {
		uint64_t frame[8] = { 0 }, whole = sl_checksum64(salt, frame, sizeof(frame));

		for (unsigned one = 0; one < 512; one++) {
			for (unsigned other = 0; other < one; other++) {
				uint64_t torn[8] = { 0 };

				torn[one / 64] ^= UINT64_C(1) << one % 64;
				torn[other / 64] ^= UINT64_C(1) << other % 64;
				assert_int_not_equal(sl_checksum64(salt, torn, sizeof(torn)),
				                     whole);
			}
		}
	}
}

/* The example in the paper's appendix, and the first of its authors' test vectors. */
UNIT_TEST(siphash_matches_its_paper)
{
	static const uint8_t counting[16] = {
		0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
	};

	assert_int_equal(sl_siphash(counting, counting, 15), 0xa129ca6149be45e5);
	assert_int_equal(sl_siphash(counting, NULL, 0), 0x726fdb47dd0e0e31);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(crc_matches_rfc_3720),
		cmocka_unit_test(crc_continues_at_any_cut),
		cmocka_unit_test(checksum_is_the_same_everywhere),
		cmocka_unit_test(checksum_sees_salt_length_and_order),
		cmocka_unit_test(checksum_sees_any_two_flipped_bits),
		cmocka_unit_test(siphash_matches_its_paper),
	};

	return UNIT_RUN(tests);
}
