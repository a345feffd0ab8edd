/* The image that stands for all of one process's generated code, and where its names come from. */
#include "perfdata/image.h"

#include "base/array.h"
#include "base/clock.h"

static int by_address(const void *a, const void *b)
{
	return GP_COMPARE(GPOINTER_TO_SIZE(a), GPOINTER_TO_SIZE(b));
}

struct gp_image *gp_images_jit(struct gp_images *images, uint32_t pid)
{
	g_autofree char *path = g_strdup_printf(GP_JIT_IMAGE_PREFIX "%u.map", pid);
	struct gp_image *image = gp_images_get(images, GP_IMAGE_JIT, path, NULL, pid);

	if (!image->jit) {
		image->jit = gp_jit_new();
		image->sampled = g_tree_new(by_address);
	}
	return image;
}

void gp_image_watch_jit(struct gp_image *image, const char *dump)
{
	bool was_kept = !image->jit_files && gp_jit_symbols(image->jit)->len;

	if (was_kept || !gp_images_are_local(image->images))
		return;
	if (!image->jit_files)
		image->jit_files = gp_jit_files_new((pid_t)image->pid);
	if (dump) {
		gp_jit_files_use_dump(image->jit_files, dump);
		image->read_ns = 0;
	}
}

bool gp_image_advance(struct gp_image *image, uint64_t time_ns)
{
	/* A compiler names its code before it runs it, so one reading serves all earlier samples.
	 */
	if (image->jit_files &&
	    (!image->read_ns || (image->images->live && time_ns > image->read_ns))) {
		image->read_ns = gp_now_ns();
		gp_jit_files_read(image->jit_files, image->jit);
	}
	return gp_jit_advance(image->jit, time_ns ? time_ns : UINT64_MAX);
}
