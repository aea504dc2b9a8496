package chaos

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/testcluster"
)

// role is the name of an ACL policy in the manual.
type role string

const (
	operatorRole role = "operator"
	hostRole     role = "host"
	rollRole     role = "roll"
	restartRole  role = "restart"
	readerRole   role = "read-only"
	plainRole    role = "plain drain"
)

// access is which token a seed's commands have.
type access string

const (
	noACLs     access = "no ACLs"
	management access = "management token"
	operator   access = "operator's token"
	// leastRights gives each command the token of its own role.
	leastRights access = "each role's token"
)

// issueTokens makes a token for each role, following the manual's steps for an old Nomad.
func issueTokens(cluster *testcluster.Cluster) (map[role]string, error) {
	manual, err := os.ReadFile(filepath.Join(root, "website/docs/acl.md"))
	if err != nil {
		return nil, err
	}
	policies := map[role]string{}
	for _, match := range regexp.MustCompile("(?s)```hcl\n# (.*?)\n(.*?)```").FindAllStringSubmatch(string(manual), -1) {
		policies[role(match[1])] = match[2]
	}
	isOld := !cluster.AtLeast("1.11.2")
	if isOld {
		if _, err := cluster.API.Namespaces().Register(&api.Namespace{Name: "nomad-ext"}, nil); err != nil {
			return nil, err
		}
	}
	recent := regexp.MustCompile(`(?m)^.*# from 1\.11\.2\n`)
	tokens := map[role]string{}
	for _, name := range []role{operatorRole, hostRole, rollRole, restartRole, readerRole, plainRole} {
		rules := policies[name]
		if rules == "" {
			return nil, fmt.Errorf("the manual has no policy %q", name)
		}
		if isOld && recent.MatchString(rules) {
			rules = recent.ReplaceAllString(rules, "") + policies["plans before 1.11.2"]
		}
		token, err := cluster.NewToken(rules)
		if err != nil {
			return nil, err
		}
		tokens[name] = token.SecretID
	}
	return tokens, nil
}

func (r *run) token(least role) string {
	switch r.scenario.access {
	case leastRights:
		return r.cluster.tokens[least]
	case operator:
		return r.cluster.tokens[operatorRole]
	default:
		return r.cluster.Token
	}
}
