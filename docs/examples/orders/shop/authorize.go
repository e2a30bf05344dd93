package shop

import (
	"bytes"
	"encoding/json"
	"errors"
	"html/template"
	"net/http"
	"net/url"
)

// accounts maps each user to their scopes. It replaces a login: a real system takes the user from its own session.
var accounts = map[string][]string{"clerk": {"orders.read", "orders.note"}, "supervisor": {"orders.*"}}

var page = template.Must(template.New("").Parse(`<!doctype html>
<html lang="en">
<meta charset="utf-8"><link rel="icon" href="data:,"><title>Authorize an agent</title>
<main>
  <h1>Authorize an agent</h1>
  <p>The device “{{.Device}}” asks to act for you in: {{range .Routes}}{{.}} {{end}}</p>
  <form method="post">
    <label>Account <select name="account"><option>clerk</option><option>supervisor</option></select></label>
    <button name="decision" value="approve">Allow</button>
    <button name="decision" value="deny">Deny</button>
  </form>
</main>`))

// hubReply has the fields of Bulkhead's replies: an authorization request, a decision or an error.
type hubReply struct {
	Device   string   `json:"device_label"`
	Routes   []string `json:"requested_routes"`
	Redirect string   `json:"redirect_uri"`
	Message  string   `json:"message"`
}

// callHub calls Bulkhead about the authorization request that the page was opened for. The client token never reaches the browser.
func (s *shop) callHub(r *http.Request, method, action string, body any) (a hubReply, err error) {
	var encoded []byte
	if body != nil {
		encoded, _ = json.Marshal(body) // Maps of strings always encode.
	}
	address := s.Hub + "/agent-auth/v1/authorizations/" + url.PathEscape(r.URL.Query().Get("authorization_id")) + action
	request, err := http.NewRequestWithContext(r.Context(), method, address, bytes.NewReader(encoded))
	if err != nil {
		return a, err
	}
	request.Header.Set("Authorization", "Bearer "+s.ClientToken)
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return a, err
	}
	defer response.Body.Close()
	if err = json.NewDecoder(response.Body).Decode(&a); err == nil && response.StatusCode != http.StatusOK {
		err = errors.New(a.Message)
	}
	return a, err
}

func (s *shop) showRequest(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("X-Frame-Options", "DENY")
	authorization, err := s.callHub(r, http.MethodGet, "", nil)
	if err == nil {
		err = page.Execute(w, authorization)
	}
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadGateway)
	}
}

func (s *shop) decideRequest(w http.ResponseWriter, r *http.Request) {
	action, consent := "/deny", any(nil)
	if account := r.PostFormValue("account"); r.PostFormValue("decision") == "approve" && accounts[account] != nil {
		action, consent = "/approve", map[string]any{
			"principal": map[string]any{"id": account, "roles": []string{account}}, "allowed_routes": []string{"*"}, "scopes": accounts[account],
		}
	}
	decided, err := s.callHub(r, http.MethodPost, action, consent)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadGateway)
		return
	}
	http.Redirect(w, r, decided.Redirect, http.StatusSeeOther)
}
