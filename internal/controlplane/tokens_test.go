package controlplane_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/status"

	"github.com/spillway-go/spillway/internal/protocol/apitypes"
	"github.com/spillway-go/spillway/internal/protocol/etcdkeys"
	"github.com/spillway-go/spillway/internal/rulesource/etcdwatch"
	"github.com/spillway-go/spillway/internal/testing/assert"
)

func TestExpiryEndsATokenItsSessionsAndItsWatches(t *testing.T) {
	p := startEmbedded(t)
	expires := time.Now().Add(time.Hour).UTC().Truncate(time.Second)
	create := func(role apitypes.Role) string {
		return call[apitypes.NewToken](p.client, "POST /tokens", apitypes.TokenRequest{Name: string(role), Role: role, Expires: &expires}).Secret
	}
	secret := create(apitypes.Viewer)
	session := p.login(apitypes.Login{Token: secret})
	stream := assert.Must(openWatch(t.Context(), p.dialGateway(create(apitypes.AgentRole)), etcdwatch.Key(etcdkeys.SettingsKey("shop"))))
	get[apitypes.ServicePage](session, "/services")

	// Moving the stored time into the past has the same effect as waiting.
	for _, name := range []string{"viewer", "agent"} {
		stored, _ := p.getStored(etcdkeys.TokensPrefix + name)
		assertContains(t, "a format that earlier releases reject", stored, `"format":2`)
		p.put(etcdkeys.TokensPrefix+name, strings.Replace(stored, expires.Format(time.RFC3339), "2020-01-02T03:04:05Z", 1))
	}
	_, err := stream.Recv()
	assertContains(t, "the watch's error", status.Convert(err).Message(), `token "agent" expired at 2020-01-02T03:04:05Z`)
	p.as(secret).assertError("GET /services", nil, 401, "expired at 2020-01-02T03:04:05Z")
	session.assertError("GET /services", nil, 401, "the session has ended, because its token has expired")
	assert.Equal(t, "expired tokens in the list", len(get[apitypes.TokenList](p.client, "/tokens").Items), 2)

	for expected, request := range map[string]apitypes.TokenRequest{
		"must be in the future": {Expires: new(time.Now())},
		"must be a duration":    {For: "soon"},
		"must be left out":      {For: "1h", Expires: &expires},
	} {
		request.Name, request.Role = "new", apitypes.Viewer
		p.assertError("POST /tokens", request, 400, expected)
	}
}

func TestTokenEventsAreInTheHistoryOfAdmins(t *testing.T) {
	p := startEmbedded(t)
	editor := p.newToken("ci", apitypes.Editor)
	created := call[apitypes.NewToken](p.client, "POST /tokens", apitypes.TokenRequest{Name: "a/b", Role: apitypes.AgentRole, Services: []string{"shop"}, For: "90d", Why: "launch"})
	call[struct{}](p.client, "DELETE /tokens?name=a/b&why=leaked", nil)
	summary, changes := p.summarizeHistory("kind=token", 3)
	assert.Equal(t, "history", summary, "create ci admin; create a/b admin launch; delete a/b admin leaked")
	revocation := changes[0].ID
	assert.Equal(t, "the revoked token", get[apitypes.ChangeDetail](p.client, "/history/"+revocation).Before,
		fmt.Sprintf("role: agent\nservices: [shop]\nexpires: %s\n", created.Expires.Format(time.RFC3339)))
	p.assertError("POST /rollback", apitypes.Rollback{ID: revocation}, 422, "cannot be rolled back")

	assert.Equal(t, "changes that an editor sees", len(get[apitypes.ChangePage](editor, "/history").Items), 0)
	editor.assertError("GET /history/"+revocation, nil, 403, "needs the role admin")
}

func TestTokensNameTheirUnknownServices(t *testing.T) {
	p := startEmbedded(t)
	p.save(document("api"), perUser, 0)
	created := call[apitypes.NewToken](p.client, "POST /tokens", apitypes.TokenRequest{Name: "ci", Role: apitypes.Editor, Services: []string{"shop", "bank", "_all"}})
	assert.DeepEqual(t, created.UnknownServices, []string{"bank"})
	assert.DeepEqual(t, get[apitypes.TokenList](p.client, "/tokens").Items[0].UnknownServices, []string{"bank"})
	p.save("/services/bank/document?name=api", perUser, 0)
	assert.DeepEqual(t, get[apitypes.TokenList](p.client, "/tokens").Items[0].UnknownServices, nil)
}

func TestSupportUndoesAnOverrideButNotADocument(t *testing.T) {
	p := startEmbedded(t)
	support, rule := p.newToken("helpdesk", apitypes.Support, "shop"), p.save(document("api"), perUser, 0)
	raised := support.save(override("api", "user:ann"), "rate: 9", 0)
	_, changes := support.summarizeHistory("service=shop", 2)
	assert.Equal(t, "revision after the undo", call[apitypes.Entry](support, "POST /rollback", apitypes.Rollback{ID: changes[0].ID, Undo: true, Revision: raised.Revision}).Revision, 0)
	support.assertError("POST /rollback", apitypes.Rollback{ID: changes[1].ID, Undo: true, Revision: rule.Revision}, 403, "needs the role editor")
}
