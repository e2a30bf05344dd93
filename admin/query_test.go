package admin

import (
	"fmt"
	"reflect"
	"testing"

	"github.com/gofiber/fiber/v2"
	"github.com/valyala/fasthttp"
)

func TestABooleanParameterIsTrueOrFalse(t *testing.T) {
	rt := rawRoute("POST /admin/api/things?name&activate=true&force=false", public, "Make a thing", nil)
	app := fiber.New()
	const notBoolean = `the query parameter "activate" must be true or false`
	for query, want := range map[string]string{
		"":                             "true false",
		"activate=false":               "false false",
		"force=true&name=false&":       "true true",
		"%61ctivate=%66alse":           "false false",
		"activate":                     notBoolean,
		"activate=":                    notBoolean,
		"activate=no":                  notBoolean,
		"activate=False":               notBoolean,
		"activate=false;force=true":    notBoolean,
		"activate=true&activate=false": `the query parameter "activate" is given more than once`,
		"Activate=false":               `there is no query parameter "Activate"; this route takes "name", "activate", "force"`,
	} {
		r := &request{Ctx: app.AcquireCtx(&fasthttp.RequestCtx{}), route: &rt}
		r.Request().SetRequestURI("/admin/api/things?" + query)
		got := fmt.Sprint(r.boolQuery("activate"), r.boolQuery("force"))
		if err := rt.checkQuery(r); err != nil {
			got = err.Error()
		}
		if got != want {
			t.Errorf("?%s: got %s, want %s", query, got, want)
		}
	}
	if got := rt.operation()["parameters"].([]object)[1]["schema"]; !reflect.DeepEqual(got, object{"type": "boolean", "default": true}) {
		t.Errorf("/openapi.json has the schema %v", got)
	}
}
