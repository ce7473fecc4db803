/* checksum.h: the checks on bytes from a peer. */
#ifndef SL_BASE_CHECKSUM_H
#define SL_BASE_CHECKSUM_H

#include "base/compiler.h"

/* CRC32C, continuing from `crc` (0 at first). Uses the CPU's instruction where there is one. */
uint32_t sl_crc32c(uint32_t crc, const void *data, size_t length);

/* Tells a ring frame from any mixture of its bytes with older ones, but for a chance of 2^-64.
 * `data` is aligned to 8 bytes and `length` is a multiple of 8. The same on every CPU. */
uint64_t sl_checksum64(uint64_t salt, const void *data, size_t length);

/* SipHash-2-4 (Aumasson and Bernstein, 2012): without the key, its value can be neither guessed nor
 * turned back into the key. */
uint64_t sl_siphash(const uint8_t key[16], const void *data, size_t length);

#endif
