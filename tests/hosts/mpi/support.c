/* Patterns that tell every message and every offset apart, and signals that bypass MPI. */
#include "checked.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define PATTERN_STEP 0x9e3779b97f4a7c15u
#define FLAG_PATIENCE 60

void *allocate(size_t len)
{
	void *buf = calloc(1, len + 1);

	CHECK(buf, "no memory for %zu bytes", len);
	return buf;
}

uint64_t scramble(uint64_t value)
{
	for (int round = 0; round < 2; round++) {
		value = (value + 1) * PATTERN_STEP;
		value ^= value >> 29;
	}
	return value;
}

uint64_t seed_of(int sender, uint64_t nth)
{
	return scramble((uint64_t)sender << 48 ^ nth);
}

void fill(void *buf, size_t len, uint64_t seed)
{
	char *bytes = buf;
	size_t at = 0;

	for (; at + 8 <= len; at += 8, seed += PATTERN_STEP)
		memcpy(bytes + at, &seed, 8);
	memcpy(bytes + at, &seed, len - at);
}

size_t first_difference(const void *buf, size_t len, uint64_t seed)
{
	const char *bytes = buf;
	char word[8];
	size_t at = 0;

	for (; at + 8 <= len && !memcmp(bytes + at, &seed, 8); at += 8)
		seed += PATTERN_STEP;
	memcpy(word, &seed, 8);
	while (at < len && bytes[at] == word[at % 8])
		at++;
	return at;
}

void verify(const void *buf, size_t len, uint64_t seed)
{
	size_t at = first_difference(buf, len, seed);

	CHECK(at == len, "byte %zu of %zu is wrong: 0x%02x", at, len, ((const uint8_t *)buf)[at]);
}

void verify_received(const void *buf, size_t len, uint64_t seed, const MPI_Status *status)
{
	int count;

	MPI_Get_count(status, MPI_BYTE, &count);
	CHECK((size_t)count == len, "got %d bytes from rank %d with tag %d, not %zu", count,
	      status->MPI_SOURCE, status->MPI_TAG, len);
	verify(buf, len, seed);
}

size_t mixed_size(uint64_t seed)
{
	uint64_t kind = seed % 100, draw = seed >> 16;

	if (kind < 40)
		return 8;
	if (kind < 80)
		return draw % 300;
	return draw % (kind < 92 ? 4 * KIB : kind < 98 ? 32 * KIB : MIXED_MAX);
}

void raise_flag(const char *name)
{
	/* On a network file system, a file that is taken away while it is being made is an error.
	 */
	char draft[] = "flag.XXXXXX";
	int fd = mkstemp(draft);

	CHECK(fd >= 0 && !close(fd) && !rename(draft, name), "cannot create the file %s", name);
}

bool flag_is_raised(const char *name)
{
	return !access(name, F_OK);
}

void await_flag(const char *name)
{
	double deadline = seconds() + FLAG_PATIENCE;

	while (unlink(name)) {
		CHECK(seconds() < deadline, "waited %d s outside MPI for '%s'", FLAG_PATIENCE,
		      name);
		pause_for(0.01);
	}
}

double seconds(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec + now.tv_nsec * 1e-9;
}

void pause_for(double duration)
{
	usleep(duration * 1e6);
}
