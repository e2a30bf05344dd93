package modeltest

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"path"
	"slices"
)

// Recording is an accepted request for a transcript.
type Recording struct {
	Model, Name, MediaType string
	Data                   []byte
	Header                 http.Header
}

const maxAudioBytes = 25 << 20

var audioExtensions = []string{".flac", ".mp3", ".mp4", ".mpeg", ".mpga", ".m4a", ".ogg", ".wav", ".webm"}

// Hear queues Say and Fail steps for /audio/transcriptions, which a server of any provider offers for any model name.
func (s *Server) Hear(steps ...Step) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.transcripts = append(s.transcripts, steps...)
}

// Recordings returns the recordings accepted so far, oldest first.
func (s *Server) Recordings() []Recording {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.recordings)
}

func (s *Server) serveAudio(w http.ResponseWriter, r *http.Request) {
	step := s.acceptAudio(r)
	for step.do != nil {
		step = step.do(Request{Done: r.Context().Done(), Header: r.Header})
	}
	step.setHeader(w)
	if step.failure != nil {
		writeJSON(w, step.failure.status, openAI{}.failure(step.failure))
	} else {
		writeJSON(w, http.StatusOK, object{"text": step.text})
	}
}

func (s *Server) acceptAudio(r *http.Request) Step {
	recording, err := readRecording(r)
	s.mu.Lock()
	defer s.mu.Unlock()
	switch refused := s.checkOpenAICall(r, "/audio/transcriptions"); {
	case refused != nil:
		return s.reject(refused)
	case err != nil:
		return s.reject(err)
	case len(s.transcripts) == 0:
		return s.reject(errors.New("the script has no transcript left"))
	}
	step := s.transcripts[0]
	s.recordings, s.transcripts = append(s.recordings, recording), s.transcripts[1:]
	return step
}

func readRecording(r *http.Request) (Recording, error) {
	file, header, err := r.FormFile("file")
	if err != nil {
		return Recording{}, fmt.Errorf("file: %w", err)
	}
	defer file.Close()
	recording := Recording{Model: r.FormValue("model"), Name: header.Filename, MediaType: header.Header.Get("Content-Type"), Header: r.Header}
	switch recording.Data, err = io.ReadAll(file); {
	case len(recording.Data) > maxAudioBytes:
		err = &rejection{status: http.StatusRequestEntityTooLarge, message: "Maximum content size limit exceeded"}
	case recording.Model == "":
		err = errors.New("you must provide a model parameter")
	case !slices.Contains(audioExtensions, path.Ext(recording.Name)):
		err = fmt.Errorf("unsupported file format %s", path.Ext(recording.Name))
	case !slices.Contains([]string{"", "json"}, r.FormValue("response_format")):
		err = errors.New("response_format: the newer models answer only in json")
	}
	return recording, err
}
