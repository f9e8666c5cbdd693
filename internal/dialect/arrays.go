package dialect

import (
	"fmt"
	"strings"

	"github.com/pgsilt/pgsilt/internal/problem"
)

func isArray(n *node) bool { return strings.HasPrefix(n.typeName, "Array") }

// checkNullArray refuses a use of an array that could take a row where it is NULL, which the views show as empty.
func checkNullArray(n *node) error {
	function, _ := n.caller()
	if !isArray(n) || function == nil || function.is([]string{"arrayelement", "empty", "notempty", "identity"}) {
		return nil
	}
	if test := needsElements(function); test != nil && isAffirmed(test) {
		return nil
	}
	return problem.Usage("the archive's views have an empty array where "+n.name+" is NULL",
		fmt.Sprintf("write identity(%s), with notEmpty(%[1]s) AND before it to leave both out; or empty(%[1]s) to take both", n.name))
}

// needsElements returns the test that a function of an array is or stands in, if that is false of an empty array. Otherwise it returns nil.
func needsElements(function *node) *node {
	test := function
	if function.is([]string{"length"}) {
		test, _ = function.caller()
	}
	if test == nil {
		return nil
	}
	last := test.arguments()[len(test.arguments())-1].value
	isSomething := strings.HasPrefix(last, "Array_") && last != "Array_[]" || strings.HasPrefix(last, "UInt") && last != "UInt64_0"
	switch {
	case test.is([]string{"has", "hasany", "arrayexists"}) && test == function,
		test.is([]string{"equals", "hasall", "greaterorequals"}) && isSomething,
		test.is([]string{"greater"}) && strings.HasPrefix(last, "UInt"):
		return test
	}
	return nil
}

// isAffirmed reports whether only AND and OR stand round a test, so that false does what NULL would.
func isAffirmed(test *node) bool {
	function, _ := test.caller()
	return function == nil || function.is([]string{"and", "or"}) && isAffirmed(function)
}
