#include "symbols/objects.h"

#include "base/array.h"
#include "linux/maps.h"
#include "linux/proc.h"
#include "symbols/debug.h"
#include "symbols/debuginfod.h"
#include "symbols/kernel.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

struct gp_objects {
	GHashTable *by_identity;
	GThread *kernel_reader; /* until the running kernel is asked for */
};

struct gp_objects *gp_objects_new(void)
{
	struct gp_objects *objects = g_new0(struct gp_objects, 1);

	objects->by_identity = g_hash_table_new_full(g_str_hash, g_str_equal, g_free,
						     (GDestroyNotify)gp_object_free);
	return objects;
}

static void *read_kernel(void *unused)
{
	struct gp_object *kernel = NULL;

	gp_error_free(gp_kernel_new(NULL, &kernel));
	return kernel;
}

void gp_objects_read_kernel_ahead(struct gp_objects *objects)
{
	if (!objects->kernel_reader && !g_hash_table_contains(objects->by_identity, "kernel "))
		objects->kernel_reader =
			g_thread_try_new("gateprof-kernel", read_kernel, NULL, NULL);
}

static void wait_for_kernel(struct gp_objects *objects)
{
	GThread *reader = g_steal_pointer(&objects->kernel_reader);
	struct gp_object *kernel = reader ? g_thread_join(reader) : NULL;

	if (kernel)
		g_hash_table_insert(objects->by_identity, g_strdup("kernel "), kernel);
}

void gp_objects_free(struct gp_objects *objects)
{
	if (!objects)
		return;
	wait_for_kernel(objects);
	g_hash_table_unref(objects->by_identity);
	g_free(objects);
}

/* /proc shows the paths of a process in a chroot as we see them; this is how it sees them. */
static const char *below_root(pid_t pid, const char *path)
{
	g_autofree char *root = pid ? gp_proc_link(pid, "root") : NULL;

	if (root && root[1] && g_str_has_prefix(path, root) && path[strlen(root)] == '/')
		return path + strlen(root);
	return path;
}

static char *absolute_path(pid_t pid, const char *path)
{
	g_autofree char *directory = NULL;
	g_autofree char *joined = NULL;

	if (g_path_is_absolute(path))
		return g_strdup(path);
	directory = pid ? gp_proc_link(pid, "cwd") : g_get_current_dir();
	while (g_str_has_prefix(path, "./"))
		path += 2;
	joined = g_build_filename(directory ? directory : "/", path, NULL);
	return g_strdup(below_root(pid, joined));
}

int gp_reopen_regular(int handle)
{
	char path[32];
	struct stat status;
	int fd = -1, number;

	if (handle < 0)
		return -1;
	g_snprintf(path, sizeof(path), "/proc/self/fd/%d", handle);
	if (!fstat(handle, &status)) {
		errno = S_ISDIR(status.st_mode) ? EISDIR : EINVAL;
		if (S_ISREG(status.st_mode))
			fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
	}
	number = errno;
	close(handle);
	errno = number;
	return fd;
}

int gp_find_as(pid_t pid, const char *path)
{
	struct open_how how = { .flags = O_PATH | O_CLOEXEC,
				.resolve = RESOLVE_IN_ROOT | RESOLVE_NO_MAGICLINKS };
	g_autofree char *absolute = NULL;
	int root, handle, number;

	if (!pid)
		return open(path, O_PATH | O_CLOEXEC);
	absolute = absolute_path(pid, path);
	root = gp_proc_open(pid, "root", O_PATH | O_DIRECTORY);
	if (root < 0)
		return -1;
	/* A rename anywhere on the machine can make the kernel ask for another try. */
	for (int tries = 0; tries < 16; tries++) {
		handle = (int)syscall(SYS_openat2, root, absolute, &how, sizeof(how));
		if (handle >= 0 || errno != EAGAIN)
			break;
	}
	number = errno;
	close(root);
	errno = number;
	return handle;
}

int gp_open_as(pid_t pid, const char *path)
{
	return gp_reopen_regular(gp_find_as(pid, path));
}

char *gp_read_file(int fd, size_t limit, size_t *size)
{
	g_autoptr(GString) text = g_string_new(NULL);
	char piece[1 << 16];
	ssize_t got;

	if (fd < 0)
		return NULL;
	while ((got = read(fd, piece, sizeof(piece))) > 0 && text->len + got <= limit)
		g_string_append_len(text, piece, got);
	close(fd);
	if (got)
		return NULL;
	if (size)
		*size = text->len;
	return g_string_free(g_steal_pointer(&text), FALSE);
}

/* Takes `fd` over. A file that was rewritten in place is another object. */
static struct gp_error *adopt(struct gp_objects *objects, pid_t pid, int fd, const char *path,
			      struct gp_object **out)
{
	g_autofree char *link = g_strdup_printf("/proc/self/fd/%d", fd);
	g_autofree char *identity = NULL;
	g_autofree char *real = NULL;
	struct gp_object *object;
	struct stat status = { 0 };

	fstat(fd, &status);
	identity = g_strdup_printf("%jx %jx %jx %jx.%lx", (uintmax_t)status.st_dev,
				   (uintmax_t)status.st_ino, (uintmax_t)status.st_size,
				   (uintmax_t)status.st_mtim.tv_sec, status.st_mtim.tv_nsec);
	object = g_hash_table_lookup(objects->by_identity, identity);
	if (object) {
		close(fd);
	} else {
		real = g_file_read_link(link, NULL);
		GP_TRY(gp_object_new(fd, pid, path,
				     real && status.st_nlink ? below_root(pid, real) : path,
				     &object));
		g_hash_table_insert(objects->by_identity, g_steal_pointer(&identity), object);
	}
	gp_object_add_name(object, path);
	*out = object;
	return NULL;
}

struct gp_error *gp_objects_open(struct gp_objects *objects, pid_t pid, const char *path,
				 struct gp_object **out)
{
	g_autofree char *absolute = absolute_path(pid, path);
	int fd = gp_open_as(pid, path);

	if (fd < 0 && errno == EINVAL)
		return gp_error_new(GP_ERROR_FORMAT, NULL, "%s is not a regular file", path);
	if (fd < 0)
		return gp_error_errno(errno, NULL, "cannot open %s", path);
	return adopt(objects, pid, fd, absolute, out);
}

/* Takes over a handle, and makes it readable if it is that file's. */
static int open_if_inode(int handle, uint64_t inode)
{
	struct stat status;

	if (handle < 0 || (!fstat(handle, &status) && status.st_ino == inode))
		return gp_reopen_regular(handle);
	close(handle);
	return -1;
}

/* A file without a name can still be the process's program, or be open in it. */
static int open_nameless(pid_t pid, uint64_t inode)
{
	g_autofree char *folder = g_strdup_printf("/proc/%d/fd", pid);
	g_autoptr(GDir) open_files = g_dir_open(folder, 0, NULL);
	int fd = open_if_inode(gp_proc_open(pid, "exe", O_PATH), inode);

	for (const char *name; fd < 0 && open_files && (name = g_dir_read_name(open_files));) {
		g_autofree char *link = g_strconcat("fd/", name, NULL);

		fd = open_if_inode(gp_proc_open(pid, link, O_PATH), inode);
	}
	return fd;
}

/* map_files names the very file, but takes more privilege than the other ways do. */
static int open_mapped(pid_t pid, const struct gp_mapping *mapping, const char *path,
		       uint64_t inode)
{
	g_autofree char *link = g_strdup_printf("/proc/%d/map_files/%" PRIx64 "-%" PRIx64, pid,
						mapping->start, mapping->end);
	int fd = gp_open_as(0, link);

	if (fd < 0 && errno != EMFILE)
		fd = open_if_inode(gp_find_as(pid, path), inode);
	return fd < 0 && errno != EMFILE ? open_nameless(pid, inode) : fd;
}

/* Returns false if there was no descriptor to spare. */
static bool add_mapping(struct gp_objects *objects, pid_t pid, struct gp_vma *vma, GArray *mappings)
{
	struct gp_mapping mapping = { .start = vma->start,
				      .end = vma->end,
				      .file_offset = vma->file_offset };
	g_autoptr(gp_error) error = NULL;
	const char *path;
	int fd;

	if (g_str_has_suffix(vma->path, " (deleted)"))
		*strrchr(vma->path, ' ') = '\0';
	path = below_root(pid, vma->path);
	fd = open_mapped(pid, &mapping, path, vma->inode);
	if (fd < 0)
		return errno != EMFILE;
	error = adopt(objects, pid, fd, path, &mapping.object);
	if (!error)
		g_array_append_val(mappings, mapping);
	return true;
}

/* Pages of another protection split a file's code into many mappings, and one opening serves all.
 */
static bool continues(const struct gp_vma *vma, const struct gp_vma *before,
		      const struct gp_mapping *last)
{
	return last->end == vma->start && before->end == vma->start &&
	       before->inode == vma->inode && before->major == vma->major &&
	       before->minor == vma->minor &&
	       last->file_offset + (last->end - last->start) == vma->file_offset;
}

bool gp_objects_in_maps(struct gp_objects *objects, pid_t pid, GArray *maps, GArray *mappings)
{
	struct gp_mapping *last = NULL;

	GP_EACH(struct gp_vma, vma, maps) {
		unsigned count = mappings->len;

		if (!(vma->protection & PROT_EXEC) || *vma->path != '/')
			continue;
		if (last && continues(vma, vma - 1, last)) {
			last->end = vma->end;
			continue;
		}
		if (!add_mapping(objects, pid, vma, mappings))
			return false;
		last = mappings->len > count ? &g_array_index(mappings, struct gp_mapping, count)
					     : NULL;
	}
	return true;
}

struct gp_error *gp_objects_mapped(struct gp_objects *objects, pid_t pid, GArray *mappings)
{
	g_autoptr(GArray) maps = gp_proc_maps(pid);

	if (!maps)
		return gp_error_errno(errno, errno == EACCES ? "run as root or as its owner" : NULL,
				      "cannot read the mappings of process %d", pid);
	if (!gp_objects_in_maps(objects, pid, maps, mappings))
		return gp_error_errno(EMFILE, NULL, "cannot open the code of process %d", pid);
	return NULL;
}

static bool adopt_if_built_as(struct gp_objects *objects, int fd, const char *path, GBytes *id,
			      struct gp_object **out)
{
	g_autoptr(gp_error) error = NULL;
	struct gp_object *object = NULL;

	if (fd >= 0)
		error = adopt(objects, 0, fd, path, &object);
	if (!object || !gp_object_id(object) || !g_bytes_equal(gp_object_id(object), id))
		return false;
	*out = object;
	return true;
}

struct gp_error *gp_objects_open_build_id(struct gp_objects *objects, const uint8_t *id,
					  size_t size, struct gp_object **out)
{
	g_autoptr(GBytes) wanted = g_bytes_new(id, size);
	g_autofree char *cache = g_build_filename(g_get_home_dir(), ".debug", NULL);
	const char *places[][2] = {
		{ cache, "/elf" }, { cache, "/vdso" }, { "/usr/lib/debug", "" }, { "/usr/lib", "" }
	};
	g_autofree char *name = gp_build_id_path(wanted, "debuginfod", "");

	for (size_t i = 0; i < G_N_ELEMENTS(places); i++) {
		g_autofree char *path = gp_build_id_path(wanted, places[i][0], places[i][1]);

		if (adopt_if_built_as(objects, gp_open_as(0, path), path, wanted, out))
			return NULL;
	}
	if (adopt_if_built_as(objects,
			      gp_debuginfod_open(wanted, "executable", strrchr(name, '/') - 2),
			      name, wanted, out))
		return NULL;
	return gp_error_new(GP_ERROR_NOT_FOUND, "set DEBUGINFOD_URLS to a server that has it",
			    "no file has this build id");
}

struct gp_error *gp_objects_open_memory(struct gp_objects *objects, pid_t pid, uint64_t start,
					size_t size, const char *name, struct gp_object **out)
{
	g_autofree char *bytes = g_malloc(size);
	/* NOLINTNEXTLINE(performance-no-int-to-ptr) */
	struct iovec here = { bytes, size }, there = { (void *)start, size };
	int fd = memfd_create("image", MFD_CLOEXEC);

	if (fd < 0)
		return gp_error_errno(errno, NULL, "cannot copy %s", name);
	if (pid == getpid())
		memcpy(bytes, there.iov_base, size);
	if ((pid != getpid() && process_vm_readv(pid, &here, 1, &there, 1, 0) != (ssize_t)size) ||
	    write(fd, bytes, size) != (ssize_t)size) {
		close(fd);
		return gp_error_new(GP_ERROR_SYSTEM, NULL, "cannot copy %s", name);
	}
	return adopt(objects, 0, fd, name, out);
}

struct gp_error *gp_objects_open_vdso(struct gp_objects *objects, struct gp_object **out)
{
	uint64_t start = getauxval(AT_SYSINFO_EHDR);
	/* NOLINTNEXTLINE(performance-no-int-to-ptr) */
	const Elf64_Ehdr *image = (const Elf64_Ehdr *)start;

	if (!image)
		return gp_error_new(GP_ERROR_NOT_FOUND, NULL, "this kernel has no vDSO");
	return gp_objects_open_memory(objects, getpid(), start,
				      image->e_shoff + (size_t)image->e_shnum * image->e_shentsize,
				      "[vdso]", out);
}

struct gp_error *gp_objects_open_kernel(struct gp_objects *objects, const char *kallsyms,
					struct gp_object **out)
{
	g_autofree char *identity = g_strconcat("kernel ", kallsyms, NULL);

	wait_for_kernel(objects);
	*out = g_hash_table_lookup(objects->by_identity, identity);
	if (*out)
		return NULL;
	GP_TRY(gp_kernel_new(kallsyms, out));
	g_hash_table_insert(objects->by_identity, g_steal_pointer(&identity), *out);
	return NULL;
}
