/* An artefact of format version 1, written out by hand. Never edit it to suit the loader: files
 * like it are in users' hands. It gives 2 * x, and fails its check at a negative element. */
#include <stdint.h>

#define MANIFEST                                                                                  \
  "{\"name\":\"old\",\"architecture\":\"x86_64\",\"features\":[],\"gpu\":null,\"lapack\":false,"  \
  "\"dimension\":\"n\",\"arguments\":[\"state\"],"                                                \
  "\"inputs\":[{\"name\":\"state_x\",\"dtype\":\"int32\",\"shape\":[null],\"path\":[0,\"x\"]}],"  \
  "\"outputs\":[{\"name\":\"out_y\",\"dtype\":\"int32\",\"shape\":[null],\"path\":[]}],"          \
  "\"results\":{\"dict\":[[\"y\",{\"tuple\":[0,null]}]]},"                                        \
  "\"checks\":[{\"error\":\"value\",\"message\":\"{} is negative\"}]}"

const struct __attribute__((packed)) {
  char magic[18];
  uint32_t version, length;
  char text[sizeof MANIFEST];
} old_manifest = {"\x89Lamina artefact\r\n", 1, sizeof MANIFEST - 1, MANIFEST};

int old_call(int64_t rows, void *const *buffers, int64_t *detail) {
  const int32_t *x = buffers[0];
  int32_t *y = buffers[1];
  for (int64_t row = 0; row < rows; row++) {
    if (x[row] < 0) return *detail = x[row], 16;
    y[row] = 2 * x[row];
  }
  return 0;
}

const char *old_error_message(int code) { return code ? "failure" : "success"; }
