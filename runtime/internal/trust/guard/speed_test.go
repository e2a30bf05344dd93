package guard

import (
	"fmt"
	"testing"
)

// The second secret has many forms, with pieces that are common in the benchmark's body.
var someSecrets = map[string]string{"token": "4242:made-up-token-of-an-ordinary-kind-012345", "marks": "made/up+key&of=forty<five>bytes-0123456789abc"}

func BenchmarkCleanBody(b *testing.B) {
	var body []byte
	for i := 0; len(body) < 1<<20; i++ {
		body = fmt.Appendf(body, `{"id":%d,"html":"<b>Tom &amp; Jo</b>","key":"%x"},`, i, i*0x9e3779b1)
	}
	for name, secret := range someSecrets {
		b.Run(name, func(b *testing.B) {
			g := New(secret)
			b.SetBytes(int64(len(body)))
			for b.Loop() {
				if g.Contains(body) {
					b.Fatal("it holds no secret")
				}
			}
		})
	}
}

func BenchmarkNew(b *testing.B) {
	for b.Loop() {
		New(someSecrets["token"])
	}
}
