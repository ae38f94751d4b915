package llm

import (
	"bytes"
	"io"
	"mime"
	"mime/multipart"
	"net/http"
)

// audioBytesPerToken gives audioTokensPerSecond for audio of 128 kbit/s.
const audioBytesPerToken = 960

// getMultipartBoundary returns "" unless the body is a multipart form.
func getMultipartBoundary(header http.Header) string {
	mediaType, parameters, _ := mime.ParseMediaType(header.Get("Content-Type")) // An invalid type is not multipart.
	if mediaType != "multipart/form-data" {
		return ""
	}
	return parameters["boundary"]
}

// addForm adds the fields and files of a multipart form, and reports whether the form is valid.
func (r *request) addForm(body []byte, boundary string, isAudio bool) bool {
	form := multipart.NewReader(bytes.NewReader(body), boundary)
	for {
		part, err := form.NextPart()
		if err != nil {
			return err == io.EOF // A wrapped io.EOF is a truncated form.
		}
		// NextPart returns any error of these reads again.
		if part.FileName() == "" && part.FormName() != "file" {
			value, _ := io.ReadAll(part)
			r.addField(part.FormName(), string(value))
		} else if size, _ := io.Copy(io.Discard, part); isAudio {
			r.extra += size/audioBytesPerToken + 1
		} else {
			r.extra += mediaTokens
		}
	}
}

func (r *request) addField(name, value string) {
	if name == "model" {
		r.addModel(value)
	} else {
		r.text.add(value)
	}
}
