package admin

import (
	"github.com/bulkhead-host/bulkhead/runtime/agent"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/tool/control"
)

// chatAPI reads and changes one chat's controls.
type chatAPI struct {
	agent    *agent.Agent
	controls *control.Controls
}

func (api chatAPI) routes() []httpRoute {
	read, write := needs(access.SessionsRead), needs(access.SessionsWrite)
	return []httpRoute{
		bodyRoute("POST /api/v1/chats", write, "Find the chat of a conversation, or make it", func(r *request, place agent.ConversationRef) (control.ChatView, error) {
			chat, err := api.agent.OpenChat(r.ctx, r.caller, place)
			if err != nil {
				return control.ChatView{}, err
			}
			return api.controls.View(r.ctx, r.caller, chat.ChatID)
		}),
		jsonRoute("GET /api/v1/chats/:id", read, "Read a chat's controls, each with its state", withName(api.controls.View)),
		bodyRoute("PUT /api/v1/chats/:id", write, "Pause or resume the agent in a chat; as an admin, change its controls and managers",
			withNameAndInput(api.controls.Edit)),
		jsonRoute("POST /api/v1/chats/:id/stop", write, "Stop what is running or waiting in a chat", withName(api.agent.Stop)),
		jsonRoute("GET /api/v1/chats/:id/notes", read, "Read a chat's instructions and memory", withName(api.controls.Notes)),
		bodyRoute("PUT /api/v1/chats/:id/notes", write, "Save a chat's instructions and memory", withNameAndInput(api.controls.SaveNotes)),
		bodyRoute("POST /api/v1/chats/:id/notes/replace", write, "Replace a note that cannot be read, and keep its file under another name",
			withNameAndInput(api.controls.ReplaceNote)),
		jsonRoute("POST /api/v1/chats/:id/notes/go-on-without", write, "Let a conversation be answered without the instructions that have disappeared",
			deletion(api.controls.GoOnWithoutInstructions)),
	}
}
