package admin

import (
	"github.com/bulkhead-host/bulkhead/runtime/agent"
	"github.com/bulkhead-host/bulkhead/runtime/connection/catalog"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
)

// modelRoutes configure the models and the transcription service.
func (api agentAPI) modelRoutes() []httpRoute {
	read, write := needs(access.SystemRead), needs(access.SystemWrite)
	return []httpRoute{
		jsonRoute("GET /admin/api/model", read, "Read the default model and the engine", api.readModel),
		bodyRoute("PUT /admin/api/model", write, "Save the default model", api.saveModel),
		jsonRoute("DELETE /admin/api/model?revision", write, "Remove the default model and its secrets", api.deleteModel),
		bodyRoute("POST /admin/api/model/test", write, "Ask a model one question with the agent's prompt and tools, and save nothing", api.testModel),

		jsonRoute("GET /admin/api/models", read, "List the models", noArguments(api.agent.Models)),
		bodyRoute("POST /admin/api/models/test", write, "Test a model that is not saved yet",
			func(r *request, edit agent.ModelTestRequest) (agent.ModelTest, error) {
				return api.agent.TestNewModel(r.ctx, edit)
			}),
		jsonRoute("GET /admin/api/models/:name", read, "Read a model", api.readModel),
		bodyRoute("PUT /admin/api/models/:name", write, "Save a model, or add one with an empty revision", api.saveModel),
		jsonRoute("DELETE /admin/api/models/:name?revision", write, "Remove a model that nothing uses, and its secrets", api.deleteModel),
		bodyRoute("POST /admin/api/models/:name/test", write, "Test a model with its saved secrets, and save nothing", api.testModel),

		jsonRoute("GET /admin/api/transcription", read, "Read the service that transcribes voice notes", noArguments(api.agent.Transcription)),
		bodyRoute("PUT /admin/api/transcription", write, "Save the transcription service", withInput(api.agent.SaveTranscription)),
		jsonRoute("DELETE /admin/api/transcription?revision", write, "Remove the transcription service and its secrets",
			func(r *request) (noContent, error) {
				return noContent{}, api.agent.DeleteTranscription(r.ctx, r.caller, r.query("revision"))
			}),
		bodyRoute("POST /admin/api/transcription/test", write, "Send a transcription service a second of silence, and save nothing",
			func(r *request, edit agent.TranscriptionTestRequest) (agent.TestResult, error) {
				return api.agent.TestTranscription(r.ctx, edit)
			}),
	}
}

// modelName is the name in the path, or the default model's for a route that has none.
func modelName(r *request) string {
	if len(r.Route().Params) == 0 {
		return catalog.DefaultModel
	}
	return r.name()
}

func (api agentAPI) readModel(r *request) (agent.ModelView, error) {
	return api.agent.Model(r.ctx, modelName(r))
}

func (api agentAPI) saveModel(r *request, edit agent.ModelEdit) (agent.ModelView, error) {
	return api.agent.SaveModel(r.ctx, r.caller, modelName(r), edit)
}

func (api agentAPI) deleteModel(r *request) (noContent, error) {
	return noContent{}, api.agent.DeleteModel(r.ctx, r.caller, modelName(r), r.query("revision"))
}

func (api agentAPI) testModel(r *request, edit agent.ModelTestRequest) (agent.ModelTest, error) {
	return api.agent.TestModel(r.ctx, modelName(r), edit)
}
