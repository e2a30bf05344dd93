/* A channel with no SDK and no C library. A webhook's body becomes a message,
   and each reply is posted to the connection's reply_url. */

#include "cbor.h"

__attribute__((import_module("bulkhead"), import_name("call"))) uint32_t host_call(const uint8_t *request, uint32_t size);
__attribute__((import_module("bulkhead"), import_name("read"))) void host_read(uint8_t *into);

/* Nothing from the host is larger than an envelope, which has 4 MiB by default. */
static uint8_t request[4 << 20], answer[4 << 20];

static void fail(String code, String message, int permanent) {
  put_head(MAP, 1);
  PUT("err"), put_head(MAP, 3);
  PUT("code"), put_string(TEXT, code);
  PUT("message"), put_string(TEXT, message);
  PUT("permanent"), put_bool(permanent);
}

/* The host has verified the secret. It drops a message with a duplicate X-Id. */
static void receive(Value args) {
  put_head(MAP, 1);
  PUT("effects"), put_head(ARRAY, 1), put_head(MAP, 2);
  PUT("op"), PUT("emit");
  PUT("args"), put_head(MAP, 4);
  PUT("conversation_id"), PUT("notes");
  PUT("sender_id"), PUT("webhook");
  PUT("message_id"), put_string(TEXT, string(get(get(args, "headers"), "x-id")));
  PUT("text"), put_string(TEXT, string(get(args, "body")));
}

/* The host knows the address, and adds the token. */
static void send(Value args) {
  put_head(MAP, 2);
  PUT("op"), PUT("http");
  PUT("args"), put_head(MAP, 4);
  PUT("endpoint"), PUT("reply");
  PUT("method"), PUT("POST");
  PUT("headers"), put_head(MAP, 1), PUT("Content-Type"), PUT("text/plain; charset=utf-8");
  PUT("body"), put_string(BYTES, string(get(get(args, "part"), "text")));
  host_call(out, written);
  host_read(answer);

  written = 0;
  Value err = get(answer, "err");
  uint64_t status = number(get(get(answer, "ok"), "status"));
  if (err)
    fail(string(get(err, "code")), string(get(err, "message")), 0);
  else if (status >= 300)
    fail(LITERAL("refused"), LITERAL("the reply address refused the message"), status < 500 && status != 429);
  else
    put_head(MAP, 0);
}

__attribute__((export_name("bh_alloc"))) uint8_t *bh_alloc(uint32_t size) { return request; }

__attribute__((export_name("bh_call"))) uint64_t bh_call(Value call, uint32_t size) {
  Value op = get(call, "op"), args = get(call, "args");
  written = 0;
  if (equals(op, "webhook"))
    receive(args);
  else if (equals(op, "send"))
    send(args);
  else
    fail(LITERAL("unsupported"), LITERAL(""), 0);
  return (uint64_t)(uintptr_t)out << 32 | written;
}
