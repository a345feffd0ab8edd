#include "maps.h"

#include <fcntl.h>
#include <sys/mman.h>

/* A line is "START-END rwxp OFFSET DEVICE INODE PATH". */
enum field {
	START,
	END,
	RIGHTS,
	OFFSET,
	DEVICE,
	INODE,
};

struct line {
	struct mapping mapping;
	unsigned field;
};

static void take_character(struct line *line, char character)
{
	struct mapping *mapping = &line->mapping;
	unsigned digit = character <= '9' ? character - '0' : character - 'a' + 10;

	if (character == ' ' || (character == '-' && line->field == START)) {
		line->field++;
	} else if (line->field == START) {
		mapping->start = mapping->start * 16 + digit;
	} else if (line->field == END) {
		mapping->end = mapping->end * 16 + digit;
	} else if (line->field == INODE) {
		mapping->inode = mapping->inode * 10 + digit;
	} else if (line->field == RIGHTS) {
		mapping->protection |= character == 'r'	  ? PROT_READ
				       : character == 'w' ? PROT_WRITE
				       : character == 'x' ? PROT_EXEC
							  : 0;
		mapping->is_shared |= character == 's';
	}
}

bool maps_visit(bool (*visit)(const struct mapping *mapping, void *context), void *context)
{
	struct line line = { 0 };
	char text[1024] = { 0 };
	bool goes_on = true;
	long fd, size = 0;

	learn_of_filters();
	fd = SYSCALL(openat, AT_FDCWD, (long)"/proc/thread-self/maps", O_RDONLY | O_CLOEXEC);
	if (fd < 0)
		return false;
	while (goes_on && (size = SYSCALL(read, fd, (long)text, sizeof(text))) > 0) {
		for (long i = 0; i < size && goes_on; i++) {
			if (text[i] != '\n') {
				take_character(&line, text[i]);
				continue;
			}
			goes_on = visit(&line.mapping, context);
			line = (struct line){ 0 };
		}
	}
	SYSCALL(close, fd);
	return size >= 0;
}
