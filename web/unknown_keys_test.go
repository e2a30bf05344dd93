package web_test

import "testing"

func TestStepFourNamesUnknownKeysAndStepThreeRemovesThem(t *testing.T) {
	t.Parallel()
	h, b := signedIn(t)
	agent := h.LocalAgent(h.OpenShop(), "clerk", "*")
	h.Amend(ordersSetup, object{"tool_sources": []object{{"provider": "orders-api", "allow": []string{"*"}, "subjectField": "id", "shard": 7}}}).Want(200)
	b.Open(fourSteps + "&step=4")
	b.See("#checks", "Tool settings need attention", `unknown key "subjectField"`, "Did you mean “subject_field”?", `unknown key "shard"`)
	b.Check("steps-unknown-keys")
	b.Click("Tools and approvals")
	b.Click("Advanced provider settings")
	b.Click("Remove the unknown key “subjectField”")
	b.Check("steps-remove-key")
	b.Click("Save workspace")
	b.SeeNo("#route-form", "subjectField")
	h.Get(ordersSetup).Has(`"shard":7`).Lacks("subjectField")

	// Decided calls of one tool can be told apart without opening them.
	for _, order := range []string{"first", "second"} {
		agent.Post("/agent-api/v1/tool-invocations", refundOf(order))
		h.Decide(true)
	}
	b.Open("/approvals")
	b.See("#decided", "id: first", "id: second", "as clerk")
	b.Check("approvals-decided")
}
