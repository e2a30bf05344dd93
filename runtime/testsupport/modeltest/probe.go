package modeltest

import (
	"net/http"
	"slices"
)

// Probes returns the path of each GET request so far. A client makes them to learn the context size.
func (s *Server) Probes() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.probes)
}

func (s *Server) serveProbe(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	s.probes = append(s.probes, r.URL.Path)
	page := s.page(r.URL.Path)
	s.mu.Unlock()
	switch {
	case page == nil:
		http.NotFound(w, r)
	case r.Header.Get("Authorization") != "Bearer "+s.Key && r.Header.Get("X-Api-Key") != s.Key:
		writeJSON(w, http.StatusUnauthorized, object{"error": "Unauthorized"})
	default:
		writeJSON(w, http.StatusOK, page)
	}
}

// page returns what the product answers at a path, or nil.
func (s *Server) page(path string) object {
	// The size that a model was trained for is not the size that it is served with.
	const trainedContext = 131072
	q, listed := s.quirks, object{"id": s.Model, "object": "model", "owned_by": "scripted"}
	loaded := s.loaded || !q.Unloaded
	switch {
	case q.HidesContext:
	case path == "/v1/models":
		switch q.Like {
		case VLLM:
			listed["max_model_len"] = q.Context
		case OpenRouter:
			listed["context_length"], listed["top_provider"] = q.Context, object{"context_length": q.Context, "max_completion_tokens": nil}
		case Mistral:
			listed["max_context_length"] = q.Context
		case LlamaCpp:
			listed["meta"] = object{"n_ctx_train": trainedContext}
		}
		return object{"object": "list", "data": []object{listed}}
	case path == "/v1/models/"+s.Model && s.api == anthropic{} && q.Like == "":
		return object{"type": "model", "id": s.Model, "max_input_tokens": q.Context, "max_tokens": 64000}
	case path == "/api/ps" && q.Like == Ollama && loaded:
		return object{"models": []object{{"name": s.Model + ":latest", "model": s.Model + ":latest", "context_length": q.Context}}}
	case path == "/api/ps" && q.Like == Ollama:
		return object{"models": []object{}}
	case path == "/props" && q.Like == LlamaCpp:
		return object{"default_generation_settings": object{"n_ctx": q.Context}, "total_slots": 1}
	case path == "/api/v0/models" && q.Like == LMStudio:
		if listed["state"], listed["max_context_length"] = "not-loaded", trainedContext; loaded {
			listed["state"], listed["loaded_context_length"] = "loaded", q.Context
		}
		return object{"object": "list", "data": []object{listed}}
	}
	return nil
}
