// This connector offers two operations on Gitea's issues, through Gitea's own Go SDK. docs/go-libraries.md says how
// to build it. The folder's underscore keeps that SDK out of Bulkhead's own module.
package main

import (
	"code.gitea.io/sdk/gitea"

	"github.com/bulkhead-host/bulkhead/guests/sdk"
	"github.com/bulkhead-host/bulkhead/guests/sdk/tool"
)

const issuePath = "/api/v1/repos/{owner}/{repo}/issues/{number}"

var tools = tool.Set{
	tool.New(sdk.Operation{
		Name: "getIssue", Description: "Reads an issue.", Scope: "issue.read",
		Method: "GET", Path: issuePath,
	}, getIssue),
	tool.New(sdk.Operation{
		Name: "closeIssue", Description: "Comments on an issue, and closes it.", Scope: "issue.write", Approval: true,
		Requests: []sdk.Step{{Method: "GET", Path: issuePath}, {Method: "POST", Path: issuePath + "/comments"}, {Method: "PATCH", Path: issuePath}},
	}, closeIssue),
}

func init() { sdk.Register(sdk.Connector{Tools: tools.List, Invoke: tools.Invoke}) }

func main() {}

// connect asks Gitea for its version, so it runs in a handler. The host replaces the token.
func connect(c *sdk.Call) (*gitea.Client, error) {
	return gitea.NewClient(sdk.Setting[string](c, "url"), gitea.SetToken("placeholder"))
}

type issueID struct {
	Owner  string `json:"owner" jsonschema:"The user or organization that owns the repository." min:"1"`
	Repo   string `json:"repo" jsonschema:"The repository's name." min:"1"`
	Number int64  `json:"number" min:"1"`
}

func getIssue(c *sdk.Call, id issueID) (sdk.ToolResult, error) {
	client, err := connect(c)
	if err != nil {
		return sdk.ToolResult{}, err
	}
	return answer(client.GetIssue(id.Owner, id.Repo, id.Number))
}

type closing struct {
	issueID
	Comment string `json:"comment" jsonschema:"Why the issue is closed, in Markdown." min:"1"`
}

// closeIssue stops at the first failure. If the comment was stored by then, the host has an operator reconcile the call.
func closeIssue(c *sdk.Call, in closing) (sdk.ToolResult, error) {
	client, err := connect(c)
	if err != nil {
		return sdk.ToolResult{}, err
	}
	// Gitea answers a comment on a missing issue with 500, which would leave the write in doubt.
	if _, response, err := client.GetIssue(in.Owner, in.Repo, in.Number); err != nil {
		return answer(nil, response, err)
	}
	_, response, err := client.CreateIssueComment(in.Owner, in.Repo, in.Number, gitea.CreateIssueCommentOption{Body: in.Comment})
	if err != nil {
		return answer(nil, response, err)
	}
	return answer(client.EditIssue(in.Owner, in.Repo, in.Number, gitea.EditIssueOption{State: new(gitea.StateClosed)}))
}

// answer gives the agent the issue, or Gitea's reason for refusing.
func answer(issue *gitea.Issue, response *gitea.Response, err error) (sdk.ToolResult, error) {
	if err != nil && response != nil && response.StatusCode/100 == 4 {
		return sdk.ToolResult{Text: err.Error(), Rejected: true}, nil
	} else if err != nil {
		return sdk.ToolResult{}, err
	}
	return tool.JSON(map[string]any{"title": issue.Title, "body": issue.Body, "state": issue.State, "comments": issue.Comments})
}
