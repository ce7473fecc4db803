/* Checks on the real kernel that the registration cache is never stale, and changes nothing that
 * the program can see. */
#include "fake_adapter.h"

#include <dirent.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "../runner/refuse.h"
#include "memory/monitor.h"

#define PAGES 4
#define LENGTH (PAGES * page)
#define READ_WRITE (PROT_READ | PROT_WRITE)
#define PRIVATE (MAP_PRIVATE | MAP_ANONYMOUS)

static struct sl_stats stats;

static void begin(void)
{
	open_cache(true, UNIT_SETTINGS("SLUICE_REG_CACHE_BYTES=1G", "SLUICE_LOG=info"));
}

static void assert_kept(const char *start, size_t length)
{
	assert_false(hits(start, length, 0));
	assert_true(hits(start, length, 0));
}

static char *kept_pages(void)
{
	char *start = map_pages(PAGES);

	assert_kept(start, LENGTH);
	return start;
}

static void map_over(char *start, size_t length)
{
	assert_ptr_equal(mmap(start, length, READ_WRITE, PRIVATE | MAP_FIXED, -1, 0), start);
}

static void unmap_and_map(char *start)
{
	syscall(SYS_munmap, start, LENGTH);
	map_over(start, LENGTH);
}

static void map_over_the_last_page(char *start)
{
	map_over(start + LENGTH - page, page);
}

static void discard_a_page(char *start)
{
	syscall(SYS_madvise, start + page, page, MADV_DONTNEED);
}

static void move(char *from, char *to)
{
	assert_ptr_equal(mremap(from, LENGTH, LENGTH, MREMAP_MAYMOVE | MREMAP_FIXED, to), to);
}

static void move_away(char *start)
{
	char *other = map_pages(PAGES);

	move(start, other);
	map_over(start, LENGTH);
	unmap_pages(other, PAGES);
}

static void move_onto(char *start)
{
	char *other = map_pages(PAGES);

	move(other, start);
	unmap_pages(other, PAGES);
}

static void shrink_and_grow(char *start)
{
	assert_ptr_equal(mremap(start, LENGTH, page, 0), start);
	assert_ptr_equal(mremap(start, page, LENGTH, 0), start);
}

UNIT_TEST(each_change_drops_its_own_registration)
{
	void (*const changes[])(char *) = { unmap_and_map,  map_over_the_last_page,
		                            discard_a_page, move_away,
		                            move_onto,      shrink_and_grow };

	begin();
	for (size_t i = 0; i < SL_COUNT(changes); i++) {
		char *changed = kept_pages(), *bystander = kept_pages();

		/* The second time shows that the new pages are watched as well. */
		for (int time = 0; time < 2; time++) {
			changes[i](changed);
			assert_kept(changed, LENGTH);
		}
		assert_true(hits(bystander, LENGTH, 0));
		unmap_pages(changed, PAGES);
		unmap_pages(bystander, PAGES);
		sl_regcache_sweep(cache);
		assert_int_equal(adapter.regions, 0);
	}
	close_cache();
}

UNIT_TEST(a_held_registration_outlives_its_pages_unseen)
{
	struct sl_pin *pin;
	char *start;

	begin();
	start = kept_pages();
	assert_int_equal(sl_regcache_pin(cache, start, LENGTH, 0, &stats, &pin), 0);
	unmap_and_map(start);
	assert_kept(start, LENGTH);
	assert_int_equal(adapter.regions, 2);
	sl_regcache_release(cache, pin);
	assert_int_equal(adapter.regions, 1);
	close_cache();
}

UNIT_TEST(an_overrun_log_loses_no_change)
{
	char *changed, *busy;

	begin();
	changed = kept_pages();
	busy = kept_pages();
	discard_a_page(changed);
	for (int i = 0; i < SL_MONITOR_LOG_SIZE; i++)
		discard_a_page(busy);
	assert_kept(changed, LENGTH);
	close_cache();
}

/* Their pages can go without any event, when someone punches a hole in the file. */
UNIT_TEST(shared_and_file_memory_is_not_kept)
{
	const int kinds[] = { MAP_SHARED | MAP_ANONYMOUS, MAP_SHARED, MAP_PRIVATE };
	int file = memfd_create("pages", 0);

	begin();
	assert_int_equal(ftruncate(file, (off_t)page), 0);
	for (size_t i = 0; i < SL_COUNT(kinds); i++) {
		char *start = kept_pages(), *last = start + LENGTH - page;

		assert_ptr_equal(mmap(last, page, READ_WRITE, kinds[i] | MAP_FIXED, file, 0), last);
		assert_false(hits(last, page, 0) || hits(start, LENGTH, 0));
		assert_int_equal(adapter.regions, 0);
	}
	close(file);
	close_cache();
}

UNIT_TEST(memory_that_cannot_be_copied_is_a_fault)
{
	struct sl_pin *pin;
	char *start;

	begin();
	start = map_pages(1);
	mprotect(start, page, PROT_READ);
	adapter.error = -EFAULT;
	assert_int_equal(sl_regcache_pin(cache, start, 1, 0, &stats, &pin), -EOPNOTSUPP);
	assert_int_equal(sl_regcache_pin(cache, start, page + 1, 0, &stats, &pin), -EFAULT);
	assert_int_equal(sl_regcache_pin(cache, start, 1, SL_ACCESS_LOCAL_WRITE, &stats, &pin),
	                 -EFAULT);
	close_cache();
}

UNIT_TEST(watched_memory_behaves_as_before)
{
	int zero = open("/dev/zero", O_RDONLY);
	char *start;

	begin();
	start = map_pages(PAGES);
	assert_kept(start + page, page);
	discard_a_page(start);
	assert_int_equal(read(zero, start, LENGTH), LENGTH);
	/* This fails on a mapping that has been split. */
	assert_ptr_not_equal(mremap(start, LENGTH, 2 * LENGTH, MREMAP_MAYMOVE), MAP_FAILED);
	close(zero);
	close_cache();
}

/* The threads are handed each other's addresses, often before the monitor has heard of the unmap.
 */
static void *use_fresh_pages(void *stale)
{
	static _Atomic uint32_t stamps;

	for (int i = 0; i < 1500; i++) {
		uint32_t *word = mmap(NULL, LENGTH, READ_WRITE, PRIVATE, -1, 0);
		struct sl_stats own = { 0 };
		struct sl_pin *pin;

		*word = ++stamps;
		if (sl_regcache_pin(cache, word, LENGTH, 0, &own, &pin))
			abort();
		*(atomic_int *)stale += word_at_registration(pin) != *word;
		sl_regcache_release(cache, pin);
		munmap(word, LENGTH);
	}
	return NULL;
}

UNIT_TEST(an_address_reused_by_another_thread_is_not_stale)
{
	pthread_t threads[3];
	atomic_int stale = 0;

	begin();
	for (size_t i = 0; i < SL_COUNT(threads); i++)
		assert_int_equal(pthread_create(&threads[i], NULL, use_fresh_pages, &stale), 0);
	for (size_t i = 0; i < SL_COUNT(threads); i++)
		pthread_join(threads[i], NULL);
	assert_int_equal(stale, 0);
	close_cache();
}

static size_t entries_in(const char *path)
{
	DIR *folder = opendir(path);
	size_t count = 0;

	while (folder && readdir(folder))
		count++;
	if (folder)
		closedir(folder);
	return count;
}

/* The kernel lists a thread for a moment after it has been joined. The alarm bounds the wait. */
static void await_threads(size_t entries)
{
	while (entries_in("/proc/self/task") != entries)
		sched_yield();
}

UNIT_TEST(caches_share_one_thread_that_ends_with_the_last)
{
	size_t files = entries_in("/proc/self/fd"), alone = 3;
	struct sl_regcache *first;
	char *start;

	begin();
	first = cache;
	assert_int_equal(sl_regcache_open(&unit.env, &adapter.domain, &cache), 0);
	await_threads(alone + 1);
	start = kept_pages();
	sl_regcache_close(first);
	unmap_and_map(start);
	assert_kept(start, LENGTH);
	close_cache();
	await_threads(alone);
	assert_int_equal(entries_in("/proc/self/fd"), files);
	unmap_pages(start, PAGES);
}

static void in_child(void (*check)(char *), char *start)
{
	pid_t child = fork();
	int status;

	if (!child) {
		alarm(30);
		setenv("CMOCKA_TEST_ABORT", "1", 1);
		signal(SIGABRT, SIG_DFL);
		check(start);
		_exit(0);
	}
	assert_int_equal(waitpid(child, &status, 0), child);
	assert_int_equal(status, 0);
}

static void replace_the_inherited_cache(char *start)
{
	assert_false(hits(start, LENGTH, 0));
	unmap_and_map(start);
	close_cache();
	begin();
	assert_kept(start, LENGTH);
	discard_a_page(start);
	assert_kept(start, LENGTH);
	close_cache();
}

UNIT_TEST(parent_and_child_go_their_own_ways)
{
	char *start;

	begin();
	start = kept_pages();
	in_child(replace_the_inherited_cache, start);
	assert_kept(start, LENGTH);
	unmap_and_map(start);
	assert_kept(start, LENGTH);
	close_cache();
}

UNIT_TEST(a_raw_child_does_not_hold_up_a_later_unmap)
{
	pid_t child;
	char *start;

	begin();
	start = kept_pages();
	child = (pid_t)syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0);
	if (!child) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		pause();
	}
	assert_true(child > 0);
	close_cache();
	unmap_pages(start, PAGES);
	kill(child, SIGKILL);
	assert_int_equal(waitpid(child, NULL, 0), child);
}

static void open_without_userfaultfd(char *start)
{
	assert_true(refuse_call(SYS_userfaultfd));
	begin();
	assert_contains(unit.log, "userfaultfd is refused");
	assert_false(sl_regcache_keeps(cache) || hits(start, page, 0));
	assert_int_equal(adapter.regions, 0);
	close_cache();
}

UNIT_TEST(without_userfaultfd_nothing_is_kept)
{
	in_child(open_without_userfaultfd, map_pages(1));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(each_change_drops_its_own_registration),
		cmocka_unit_test(a_held_registration_outlives_its_pages_unseen),
		cmocka_unit_test(an_overrun_log_loses_no_change),
		cmocka_unit_test(shared_and_file_memory_is_not_kept),
		cmocka_unit_test(memory_that_cannot_be_copied_is_a_fault),
		cmocka_unit_test(watched_memory_behaves_as_before),
		cmocka_unit_test(an_address_reused_by_another_thread_is_not_stale),
		cmocka_unit_test(caches_share_one_thread_that_ends_with_the_last),
		cmocka_unit_test(parent_and_child_go_their_own_ways),
		cmocka_unit_test(a_raw_child_does_not_hold_up_a_later_unmap),
		cmocka_unit_test(without_userfaultfd_nothing_is_kept),
	};

	return kernel_can_watch() ? UNIT_RUN(tests) : UNIT_SKIPPED;
}
