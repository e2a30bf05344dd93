/* As much CBOR (RFC 8949) as this connector needs. The reader is only for what
   the host writes, which is well formed and has definite lengths and no tags. */

#include <stddef.h>
#include <stdint.h>

enum { UINT, NEGATIVE, BYTES, TEXT, ARRAY, MAP, TAG, SIMPLE };

/* A Value points at an encoded item. NULL stands for one that is absent. */
typedef const uint8_t *Value;
typedef struct { const uint8_t *data; uint32_t size; } String;

#define LITERAL(text) ((String){(const uint8_t *)text, sizeof text - 1})

/* head reads an item's number or length, and returns what follows it. */
static Value head(Value v, uint64_t *n) {
  int info = *v++ & 31;
  *n = info < 24 ? info : 0;
  for (int left = info < 24 ? 0 : 1 << (info - 24); left > 0; left--) *n = *n << 8 | *v++;
  return v;
}

static Value skip(Value v) {
  uint64_t n;
  int type = *v >> 5;
  v = head(v, &n);
  if (type == BYTES || type == TEXT) return v + n;
  for (n = type == MAP ? 2 * n : type == ARRAY ? n : 0; n > 0; n--) v = skip(v);
  return v;
}

static uint64_t number(Value v) {
  uint64_t n = 0;
  if (v) head(v, &n);
  return n;
}

static String string(Value v) {
  uint64_t n;
  if (!v || (*v >> 5 != BYTES && *v >> 5 != TEXT)) return LITERAL("");
  v = head(v, &n);
  return (String){v, n};
}

static int equals(Value v, const char *text) {
  String s = string(v);
  uint32_t i = 0;
  while (i < s.size && text[i] && s.data[i] == text[i]) i++;
  return i == s.size && !text[i];
}

static Value get(Value map, const char *key) {
  uint64_t n;
  if (!map || *map >> 5 != MAP) return NULL;
  for (Value v = head(map, &n); n > 0; n--, v = skip(skip(v)))
    if (equals(v, key)) return skip(v);
  return NULL;
}

/* The output buffer. It is large enough for any request's text and the keys around it. */
static uint8_t out[(4 << 20) + 1024];
static uint32_t written;

/* A length need not have its shortest form, so this uses only the 1-byte and 5-byte forms. */
static void put_head(int type, uint32_t n) {
  out[written++] = type << 5 | (n < 24 ? n : 26);
  for (int shift = 24; n >= 24 && shift >= 0; shift -= 8) out[written++] = n >> shift;
}

static void put_string(int type, String s) {
  put_head(type, s.size);
  __builtin_memcpy(out + written, s.data, s.size);
  written += s.size;
}

#define PUT(text) put_string(TEXT, LITERAL(text))

static void put_bool(int value) { put_head(SIMPLE, value ? 21 : 20); }
