;; A connector of ABI 1, written out by hand so that no change to the SDK can change it.
;; To a webhook it answers by emitting one message, and to any other call with the empty reply.
(module
  (memory (export "memory") 20)
  ;; {"effects": [{"op": "emit", "args": {"message_id": "", "conversation_id": "c", "sender_id": "s", "text": "from ABI 1"}}]}
  (data (i32.const 16) "\a1\67effects\81\a2\62op\64emit\64args\a4\6amessage_id\60\6fconversation_id\61c\69sender_id\61s\64text\6afrom ABI 1")
  (data (i32.const 8) "\a0")
  (func (export "bh_alloc") (param i32) (result i32) (i32.const 1024))
  (func (export "bh_call") (param $at i32) (param $length i32) (result i64)
    ;; A call starts with {"op": and then its name, so "webh" is at the sixth byte.
    (if (result i64) (i32.eq (i32.load offset=5 (local.get $at)) (i32.const 0x68626577))
      (then (i64.const 0x1000000053))
      (else (i64.const 0x800000001)))))
