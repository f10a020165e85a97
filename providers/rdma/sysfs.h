/* Reading the kernel's small text files. */
#pragma once

#include <limits.h>
#include <stdarg.h>
#include <stdio.h>

#include "base/descriptor.h"

enum { SYSFS_TEXT_SIZE = 4096 };

/* Reads the file at a path made as by printf(), and returns `text`. A missing one is empty. */
__attribute__((format(printf, 2, 3))) static inline char *sysfs_read(char text[SYSFS_TEXT_SIZE],
                                                                     const char *format, ...)
{
    char path[PATH_MAX];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(path, sizeof path, format, arguments); /* NOLINT: it is started */
    va_end(arguments);
    const int file = NEW_DESCRIPTOR(open(path, O_RDONLY | O_CLOEXEC));
    const ssize_t length = file < 0 ? 0 : read(file, text, SYSFS_TEXT_SIZE - 1);
    text[length > 0 ? length : 0] = '\0';
    if (file >= 0)
        close(file);
    return text;
}
