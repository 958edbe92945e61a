// For LD_AUDIT: whoever loads one of NVIDIA's libraries gets the simulator's, whether by name, by RPATH or by path.
// So no file of the image changes, and any user can run it. It has no libc, which would be loaded a second time.
static const char *const REPLACEMENTS[] = {LIBRARIES, 0};

static const char *file_name(const char *path) {
  const char *name = path;
  for (; *path; path++)
    if (*path == '/') name = path + 1;
  return name;
}

static int starts_with(const char *text, const char *prefix) {
  while (*prefix && *prefix == *text) prefix++, text++;
  return !*prefix;
}

unsigned la_version(unsigned version) { return version; }

const char *la_objsearch(const char *path) {
  for (const char *const *each = REPLACEMENTS; *each; each++)
    if (starts_with(file_name(path), file_name(*each))) return *each;
  return path;
}
