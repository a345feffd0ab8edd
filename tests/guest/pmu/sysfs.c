// SPDX-License-Identifier: MIT
/* A PMU's files in sysfs, made from text. */
#include "model.h"

#include <linux/device.h>
#include <linux/slab.h>

#define MOST_FILES 64
#define MOST_PMUS 4

static const char *const folder_names[] = { "format", "events", "caps", NULL };
#define FOLDERS ARRAY_SIZE(folder_names)

struct file_text {
	struct device_attribute attribute;
	char name[48];
	const char *content;
};

struct folders {
	struct file_text files[MOST_FILES];
	struct attribute *listed[FOLDERS][MOST_FILES + 1];
	struct attribute_group groups[FOLDERS];
	const struct attribute_group *all[FOLDERS + 1];
	unsigned int n_files, n_listed[FOLDERS];
};

static struct folders *made[MOST_PMUS];
static unsigned int n_made;

static ssize_t show(struct device *device, struct device_attribute *attribute, char *text)
{
	return sysfs_emit(text, "%s\n",
			  container_of(attribute, struct file_text, attribute)->content);
}

static void add_file(struct folders *folders, const char *line)
{
	struct file_text *file = &folders->files[folders->n_files++];
	const char *equals = strchr(line, '=');
	unsigned int folder = 0;

	while (folder_names[folder] && !str_has_prefix(line, folder_names[folder]))
		folder++;
	if (folder_names[folder])
		line = strchr(line, '/') + 1;
	strscpy(file->name, line, min_t(size_t, sizeof(file->name), equals - line + 1));
	file->content = equals + 1;
	file->attribute.attr = (struct attribute){ .name = file->name, .mode = 0444 };
	file->attribute.show = show;
	folders->listed[folder][folders->n_listed[folder]++] = &file->attribute.attr;
}

const struct attribute_group **make_folders(const char *const *const *lists, unsigned int count)
{
	struct folders *folders = kzalloc(sizeof(*folders), GFP_KERNEL);
	unsigned int used = 0;

	if (!folders)
		return NULL;
	made[n_made++] = folders;
	for (unsigned int i = 0; i < count; i++)
		for (const char *const *line = lists[i]; line && *line; line++)
			add_file(folders, *line);
	for (unsigned int i = 0; i < FOLDERS; i++) {
		folders->groups[i].name = folder_names[i];
		folders->groups[i].attrs = folders->listed[i];
		if (folders->n_listed[i])
			folders->all[used++] = &folders->groups[i];
	}
	return folders->all;
}

void free_folders(void)
{
	while (n_made)
		kfree(made[--n_made]);
}
