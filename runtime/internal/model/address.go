package model

import (
	"net/url"
	"regexp"
	"strings"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
)

// The endpoints, as paths under a normalized address.
const (
	messagesPath  = "/v1/messages"
	chatPath      = "/chat/completions"
	responsesPath = "/responses"
	audioPath     = "/audio/transcriptions"
)

const (
	anthropicURL = "https://api.anthropic.com"
	openAIURL    = "https://api.openai.com/v1"
)

var endpointOf = map[Provider]string{Anthropic: messagesPath, OpenAI: chatPath, OpenAIResponses: responsesPath}

var (
	versioned       = regexp.MustCompile(`/v\d[a-z0-9]*(/|$)`)
	anthropicSuffix = regexp.MustCompile(`(/+v1(/messages)?)+$`)
	azureDeployment = regexp.MustCompile(`/openai/deployments/[^/]+$`)
	azureVersion    = regexp.MustCompile(`^api-version=[\w.-]{1,40}$`)
	// azureHost leaves out Azure's other names, such as those of virtual machines.
	azureHost = regexp.MustCompile(`(?i)\.((openai|cognitiveservices|services\.ai)\.azure\.(com|us|cn)|api\.cognitive\.microsoft\.com)$`)
)

// baseURL normalizes an address that was pasted for an endpoint. Its errors never quote the address, since it may contain a key.
func baseURL(endpoint, pasted string) (string, error) {
	pasted = strings.TrimSpace(pasted)
	u, err := url.Parse(pasted)
	switch {
	case pasted == "" && endpoint == messagesPath:
		return anthropicURL, nil
	case pasted == "":
		return openAIURL, nil
	case len(pasted) > maxSettingBytes:
		return "", fault.Request("base_url", "The address must be at most %d bytes.", maxSettingBytes)
	case err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "":
		return "", fault.Request("base_url", "The address must start with https:// or http:// and name a host, such as http://localhost:11434.")
	case u.User != nil || u.Fragment != "" || u.RawQuery != "" && !azureVersion.MatchString(u.RawQuery):
		return "", fault.Request("base_url",
			"The address cannot hold a user, a password, a fragment, or a query other than Azure's api-version. The key has its own field.")
	}
	path, query := strings.TrimRight(u.EscapedPath(), "/"), u.RawQuery
	base, given := cutEndpoint(path)
	otherAPI := fault.Request("base_url", "This address belongs to another API. Change the provider or the address.")
	switch deployment := azureDeployment.MatchString(base); {
	case endpoint == messagesPath && given != "", endpoint != messagesPath && strings.HasSuffix(path, messagesPath):
		return "", otherAPI
	case endpoint == messagesPath:
		path = anthropicSuffix.ReplaceAllString(path, "")
	case deployment && endpoint == responsesPath: // Azure serves Responses for the whole resource, with the deployment as the model.
		path, query = azureDeployment.ReplaceAllString(base, "/openai/v1"), ""
	case deployment && query == "":
		return "", fault.Request("base_url", "The address of an Azure deployment needs its ?api-version=. Or end the address with /openai/v1.")
	case deployment, versioned.MatchString(base):
		path = base
	case given == endpoint: // An endpoint with no version keeps its path, or the next Normalize would add /v1.
	case azureHost.MatchString(u.Hostname()) && (base == "" || base == "/openai"):
		path, query = "/openai/v1", ""
	case given != "":
		return "", otherAPI
	default:
		path += "/v1"
	}
	return (&url.URL{Scheme: u.Scheme, Host: u.Host}).String() + path + (&url.URL{RawQuery: query}).String(), nil
}

// cutEndpoint splits one of OpenAI's endpoints off the end of a path.
func cutEndpoint(path string) (base, endpoint string) {
	for _, endpoint := range []string{chatPath, responsesPath, audioPath} {
		if base, found := strings.CutSuffix(path, endpoint); found {
			return base, endpoint
		}
	}
	return path, ""
}

// url returns the address of an endpoint.
func (s service) url(endpoint string) string {
	address, query, _ := strings.Cut(s.baseURL, "?")
	address, _ = cutEndpoint(address)
	return address + endpoint + (&url.URL{RawQuery: query}).String()
}

// isAzure reports whether the address is Azure OpenAI's. The path /openai/v1 does not show it, since Groq has that too.
func (s service) isAzure() bool {
	u, err := url.Parse(s.baseURL)
	return err == nil && (u.RawQuery != "" || azureHost.MatchString(u.Hostname()) && strings.HasPrefix(u.Path, "/openai"))
}

// isOpenAI reports whether the address is OpenAI's own, in any region.
func (s service) isOpenAI() bool {
	u, err := url.Parse(s.baseURL)
	return err == nil && strings.HasSuffix("."+strings.ToLower(u.Hostname()), ".api.openai.com")
}
