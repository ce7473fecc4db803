/* Checks on the real kernel that the registration cache finds the changes that raise no event. */
#include "fake_adapter.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include "../runner/silent.h"
#include "memory/monitor.h"
#include "other_kernel.h"

#define PAGES 8
#define LENGTH (PAGES * page)
#define HUGE_PAGE (2 * SL_MIB)
#define WRITING (SL_ACCESS_LOCAL_WRITE | SL_ACCESS_REMOTE_WRITE)

static void begin(enum kernel wanted)
{
	kernel = wanted;
	open_cache(true, UNIT_SETTINGS("SLUICE_REG_CACHE_BYTES=1G", "SLUICE_LOG=info"));
}

static void assert_kept(const char *start, size_t length, unsigned access)
{
	assert_false(hits(start, length, access));
	assert_true(hits(start, length, access));
}

static char *kept_pages(size_t count)
{
	char *start = map_pages(count);

	assert_kept(start, count * page, 0);
	return start;
}

static void begin_with_guards(void)
{
	begin(THIS_KERNEL);
	if (!guard_and_unguard(kept_pages(1), page)) {
		close_cache();
		print_message("this kernel allows no MADV_GUARD_INSTALL on watched memory\n");
		skip();
	}
}

static bool guard_and_write(void *start, size_t length)
{
	return guard_and_unguard(start, length) && memset(start, 1, length);
}

static bool guard_and_read(void *start, size_t length)
{
	return guard_and_unguard(start, length) && !memchr(start, 1, length);
}

/* A move brings along the watch and the marks of the other pages. */
static bool attach_and_move_onto(void *start, size_t length)
{
	char *other = kept_pages(length / page);

	return attach_segment(start, length) &&
	       mremap(other, length, length, MREMAP_MAYMOVE | MREMAP_FIXED, start) == start;
}

enum meddler {
	NOBODY,
	SAME_CACHE,
	OTHER_CACHE
};

/* Before the buffer's next use, `meddler` registers the part, and so watches and marks it anew. */
static void assert_found_in(bool (*change)(void *, size_t), size_t first, size_t count,
                            enum meddler meddler)
{
	struct sl_regcache *outer = cache, *own, *other;
	char *start = map_pages(PAGES), *part = start + first * page;

	assert_int_equal(sl_regcache_open(&unit.env, &adapter.domain, &own), 0);
	assert_int_equal(sl_regcache_open(&unit.env, &adapter.domain, &other), 0);
	cache = own;
	assert_kept(start, LENGTH, SL_ACCESS_REMOTE_READ);
	assert_true(change(part, count * page));
	cache = meddler == OTHER_CACHE ? other : own;
	if (meddler != NOBODY)
		assert_false(hits(part, count * page, WRITING));
	cache = own;
	assert_false(hits(start, LENGTH, SL_ACCESS_REMOTE_READ));
	unmap_pages(start, PAGES);
	sl_regcache_close(own);
	sl_regcache_close(other);
	cache = outer;
}

static void assert_found(bool (*change)(void *, size_t))
{
	for (size_t first = 0; first < PAGES; first++)
		for (size_t count = 1; first + count <= PAGES; count++)
			for (enum meddler meddler = NOBODY; meddler <= OTHER_CACHE; meddler++)
				assert_found_in(change, first, count, meddler);
}

UNIT_TEST(a_segment_attached_over_any_part_is_found)
{
	for (enum kernel each = THIS_KERNEL; each <= WITHOUT_GUARDS; each++) {
		begin(each);
		assert_found(attach_segment);
		assert_found(attach_detach_and_map);
		assert_found(attach_and_move_onto);
		close_cache();
	}
}

UNIT_TEST(a_guard_over_any_part_is_found)
{
	begin_with_guards();
	assert_found(guard_and_unguard);
	assert_found(guard_and_read);
	assert_found(guard_and_write);
	close_cache();
}

/* The kernel may free the page table too, or have had none below a huge page. */
UNIT_TEST(a_guard_over_a_whole_page_table_is_found)
{
	begin_with_guards();
	for (int huge = 0; huge < 2; huge++) {
		size_t count = 3 * HUGE_PAGE / page;
		char *start = map_pages(count);

		madvise(start, count * page, huge ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
		memset(start, 1, count * page);
		assert_kept(start, count * page, WRITING);
		assert_true(guard_and_unguard((void *)sl_align_up((uintptr_t)start, HUGE_PAGE),
		                              HUGE_PAGE));
		assert_kept(start, count * page, WRITING);
	}
	close_cache();
}

UNIT_TEST(each_part_of_a_transfer_checks_its_own_pages)
{
	struct sl_stats stats = { 0 };
	struct sl_pin *pin;
	char *start;

	begin(THIS_KERNEL);
	start = kept_pages(PAGES);
	assert_true(attach_detach_and_map(start + 2 * page, page));
	for (size_t i = 0; i < PAGES; i++) {
		struct iovec part = { start + i * page, page }, whole = { start, LENGTH };

		assert_int_equal(sl_regcache_pin_part(cache, part, whole, 0, &stats, &pin), 0);
		sl_regcache_release(cache, pin);
		assert_int_equal(stats.reg_misses, i >= 2);
	}
	close_cache();
}

UNIT_TEST(a_buffer_over_several_mappings_is_kept)
{
	for (enum kernel each = THIS_KERNEL; each <= WITHOUT_GUARDS; each++) {
		char *start;

		begin(each);
		start = map_pages(PAGES);
		assert_int_equal(madvise(start + 3 * page, 2 * page, MADV_DONTDUMP), 0);
		assert_kept(start, LENGTH, 0);
		assert_true(attach_segment(start + LENGTH - page, page));
		assert_false(hits(start, LENGTH, 0));
		close_cache();
	}
}

UNIT_TEST(buffers_that_share_pages_all_end_up_kept)
{
	char *start;

	begin(THIS_KERNEL);
	start = map_pages(PAGES);
	for (int round = 0; round < 3; round++) {
		for (size_t i = 0; i < PAGES - 1; i++) {
			bool received = hits(start + i * page + 8, page, WRITING);
			bool sent = hits(start + i * page + 8, page, SL_ACCESS_REMOTE_READ);

			assert_true(round < 2 || (received && sent));
		}
	}
	close_cache();
}

UNIT_TEST(marked_memory_can_be_written_by_the_kernel)
{
	int zero = open("/dev/zero", O_RDONLY);

	begin(THIS_KERNEL);
	assert_int_equal(read(zero, kept_pages(PAGES), LENGTH), LENGTH);
	close(zero);
	close_cache();
}

static long faults(void)
{
	struct rusage usage;

	getrusage(RUSAGE_THREAD, &usage);
	return usage.ru_minflt;
}

UNIT_TEST(a_buffer_that_is_always_written_is_seldom_marked)
{
	size_t marked = 0, declined = 0, uses = 0;
	char *start;

	begin_with_guards();
	start = kept_pages(PAGES);
	for (int i = 0; i < 2000; i++) {
		long before = faults();

		memset(start, i, LENGTH);
		marked += faults() - before >= PAGES;
		/* The first half is sent as large messages are, without the CONFIRM. */
		if (i >= 1000 && !sl_regcache_would_keep(cache, start))
			declined++;
		else
			assert_false(hits(start, LENGTH, 0));
	}
	assert_in_range(marked, 1, 10);
	assert_in_range(declined, 990, 1000);
	while (!hits(start, LENGTH, 0))
		assert_true(++uses <= 1025);
	close_cache();
}

/* Marking either one drops the other's registration before any check could see the write. */
UNIT_TEST(written_buffers_that_share_a_page_are_seldom_marked)
{
	size_t half = LENGTH / 2 - 8, marked = 0;
	char *start;

	begin_with_guards();
	start = map_pages(PAGES);
	for (int i = 0; i < 2000; i++) {
		char *buffer = start + i % 2 * half;
		long before = faults();

		memset(buffer, i, half);
		marked += faults() > before;
		hits(buffer, half, 0);
	}
	assert_in_range(marked, 1, 40);
	close_cache();
}

UNIT_TEST(a_buffer_that_is_seldom_written_stays_kept)
{
	char *start;

	begin_with_guards();
	start = kept_pages(PAGES);
	for (int i = 0; i < 10; i++) {
		for (int use = 0; use < 8; use++)
			assert_true(hits(start, LENGTH, 0));
		memset(start, i, LENGTH);
		assert_kept(start, LENGTH, 0);
	}
	close_cache();
}

UNIT_TEST(writing_costs_nothing_where_no_marks_are_needed)
{
	for (enum kernel each = THIS_KERNEL; each <= WITHOUT_GUARDS; each++) {
		char *start;

		begin(each);
		adapter.on_demand = each == THIS_KERNEL;
		start = kept_pages(PAGES);
		memset(start, 1, LENGTH);
		assert_true(hits(start, LENGTH, 0));
		close_cache();
	}
}

static void assert_refused(enum kernel wanted, const char *reason)
{
	begin(wanted);
	assert_contains(unit.log, reason);
	assert_false(sl_regcache_keeps(cache));
	close_cache();
}

UNIT_TEST(a_kernel_that_can_miss_a_change_gets_no_cache)
{
	assert_refused(WITHOUT_CONTINUE, "can miss a change");
	assert_refused(SETTLES_EARLY, "can miss a change");
	assert_refused(SILENT_DISCARD, "can miss a change");
}

UNIT_TEST(guards_without_marks_mean_no_cache)
{
	begin_with_guards();
	close_cache();
	assert_refused(WITHOUT_SCAN, "MADV_GUARD_INSTALL");
}

/* The kernel refuses guards on locked memory, which the program may unlock later. */
UNIT_TEST(locked_memory_does_not_mislead_the_trial)
{
	char *start;

	begin_with_guards();
	close_cache();
	if (syscall(SYS_mlockall, MCL_FUTURE | MCL_ONFAULT)) {
		print_message("mlockall is refused\n");
		skip();
	}
	begin(THIS_KERNEL);
	syscall(SYS_munlockall);
	if (strstr(unit.log, "cannot start")) {
		print_message("'ulimit -l' leaves no room for a thread's stack\n");
		skip();
	}
	start = kept_pages(PAGES);
	assert_true(guard_and_write(start, page));
	assert_false(hits(start, LENGTH, 0));
	close_cache();
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_segment_attached_over_any_part_is_found),
		cmocka_unit_test(a_guard_over_any_part_is_found),
		cmocka_unit_test(a_guard_over_a_whole_page_table_is_found),
		cmocka_unit_test(each_part_of_a_transfer_checks_its_own_pages),
		cmocka_unit_test(a_buffer_over_several_mappings_is_kept),
		cmocka_unit_test(buffers_that_share_pages_all_end_up_kept),
		cmocka_unit_test(marked_memory_can_be_written_by_the_kernel),
		cmocka_unit_test(a_buffer_that_is_always_written_is_seldom_marked),
		cmocka_unit_test(written_buffers_that_share_a_page_are_seldom_marked),
		cmocka_unit_test(a_buffer_that_is_seldom_written_stays_kept),
		cmocka_unit_test(writing_costs_nothing_where_no_marks_are_needed),
		cmocka_unit_test(a_kernel_that_can_miss_a_change_gets_no_cache),
		cmocka_unit_test(guards_without_marks_mean_no_cache),
		cmocka_unit_test(locked_memory_does_not_mislead_the_trial),
	};

	return kernel_can_watch() ? UNIT_RUN(tests) : UNIT_SKIPPED;
}
