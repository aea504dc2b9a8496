package main

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// inspectProduct visits every node of the code that is linked into the binary.
func inspectProduct(t *testing.T, fault func(ast.Node) string) {
	t.Helper()
	files := token.NewFileSet()
	err := filepath.WalkDir(".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.Name() == "dev" || entry.Name() == "crash" {
			return filepath.SkipDir
		}
		if !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") {
			return nil
		}
		file, err := parser.ParseFile(files, path, nil, 0)
		if err != nil {
			return err
		}
		for node := range ast.Preorder(file) {
			if problem := fault(node); problem != "" {
				t.Errorf("%s: %s", files.Position(node.Pos()), problem)
			}
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
}

// callee gives the two names in a call of the form receiver.Name(...).
func callee(node ast.Node) (receiver, name string) {
	call, isCall := node.(*ast.CallExpr)
	if !isCall {
		return "", ""
	}
	selector, isSelector := call.Fun.(*ast.SelectorExpr)
	if !isSelector {
		return "", ""
	}
	if ident, ok := selector.X.(*ast.Ident); ok {
		receiver = ident.Name
	}
	return receiver, selector.Sel.Name
}

// An unguarded panic exits 2, which means "cannot be scheduled".
func TestEveryGoroutineIsGuarded(t *testing.T) {
	inspectProduct(t, func(node ast.Node) string {
		if _, bare := node.(*ast.GoStmt); bare {
			return "use crash.Go"
		}
		receiver, name := callee(node)
		if receiver == "crash" || !slices.Contains([]string{"Go", "TryGo", "AfterFunc"}, name) {
			return ""
		}
		args := node.(*ast.CallExpr).Args
		if guard, _ := callee(args[len(args)-1]); guard != "crash" {
			return "wrap the function in crash.Guard"
		}
		return ""
	})
}

func TestNoIfHeaderHasASideEffect(t *testing.T) {
	inspectProduct(t, func(node ast.Node) string {
		statement, isIf := node.(*ast.IfStmt)
		if !isIf || statement.Init == nil {
			return ""
		}
		if assignment, ok := statement.Init.(*ast.AssignStmt); ok && assignment.Tok == token.DEFINE {
			return ""
		}
		return "put the statement on a line of its own"
	})
}
