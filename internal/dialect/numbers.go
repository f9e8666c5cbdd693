package dialect

import (
	"fmt"
	"math"
	"math/big"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/pgsilt/pgsilt/internal/problem"
)

const (
	// maxDigits is the most that a Decimal has.
	maxDigits = 76
	// narrowDigits leaves room in a Decimal128, whose arithmetic is checked for overflow, to multiply by a bigint.
	narrowDigits = 18
	// floatDigits is how many any Float64 keeps.
	floatDigits = 15
	// roundedType is the type of a numeric with no declared precision, whose values the views round to roundedScale.
	roundedType  = "Decimal(76, 20)"
	roundedScale = 20
)

// decimal is a number in plain digits, with no more places than it needs.
type decimal struct {
	text          string
	digits, scale int
}

var decimalSyntax = regexp.MustCompile(`^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,3})?$`)

func parseDecimal(text string) (decimal, bool) {
	if !decimalSyntax.MatchString(text) {
		return decimal{}, false
	}
	value, _ := new(big.Rat).SetString(text) // the syntax is right
	scale, _ := value.FloatPrec()
	plain := value.FloatString(scale)
	return decimal{text: plain, digits: len(strings.Replace(strings.TrimLeft(plain, "-0"), ".", "", 1)), scale: scale}, true
}

// fitsFloat reports whether the nearest Float64 prints as the same number.
func (d decimal) fitsFloat() bool {
	nearest, _ := strconv.ParseFloat(d.text, 64) // an infinity prints otherwise
	return strconv.FormatFloat(nearest, 'f', -1, 64) == d.text
}

// exact is the ruling that makes it a Decimal.
func (d decimal) exact(u use) (ruling, error) {
	if scales := decimalScales(u.peers); u.chosen && scales != nil { // ClickHouse chooses only between decimals of one scale
		zeros := max(slices.Max(scales)-d.scale, 0)
		d.digits += zeros
		d.scale += zeros
	}
	switch {
	case d.digits > maxDigits:
		return ruling{}, problem.Usage(fmt.Sprintf("%.80s has more than the %d digits of a decimal", d.text, maxDigits), "write a shorter number")
	case d.scale > roundedScale && u.meets(roundedType):
		return ruling{}, problem.Usage(fmt.Sprintf("%s has more than the %d places to which the archive shows a numeric", d.text, roundedScale),
			"round it to that many")
	case d.digits > narrowDigits:
		return ruling{exact: fmt.Sprintf("toDecimal256('%s', %d)", d.text, d.scale)}, nil
	}
	return ruling{exact: fmt.Sprintf("toDecimal128('%s', %d)", d.text, d.scale)}, nil
}

// isFloat reports whether ClickHouse reads a token as a Float64 that it has printed, but for the sign.
func isFloat(t token, printed string) bool {
	if t.kind != number {
		return false
	}
	if _, err := strconv.ParseUint(t.value, 10, 64); err == nil {
		return false
	}
	written, _ := strconv.ParseFloat(t.value, 64)
	read, _ := strconv.ParseFloat(printed, 64)
	return written == math.Abs(read)
}

// ruleOnFloat makes a number exact unless it meets a float, as PostgreSQL does.
func (s *statement) ruleOnFloat(written string, u use) (ruling, error) {
	d, ok := parseDecimal(written)
	calculates := u.function.is(arithmetic) || u.function.is(divisions)
	switch {
	case !ok:
		return ruling{}, problem.Usage(written+" is out of range", "write a smaller exponent")
	case u.converted("Decimal"):
		if err := checkDecimalConversion(written, u.function.typeName); err != nil {
			return ruling{}, err
		}
		return d.exact(u)
	case u.compared() && u.meets("Decimal"):
		return d.exact(u)
	case u.meets("Float"):
		return ruling{fixed: u.function.is(memberships) || d.digits > floatDigits}, nil
	case calculates && !s.isDivided(u):
		return d.exact(u)
	case calculates && s.isCondition:
		return ruling{}, problem.Usage(fmt.Sprintf("%s is part of a division, which ClickHouse would not do exactly", written),
			fmt.Sprintf("multiply the other side instead; or, for floating point, write toFloat64('%s')", written))
	case !d.fitsFloat() && (u.function == nil || u.compared()):
		return d.exact(u)
	}
	return ruling{fixed: u.function.is(memberships) || calculates}, nil
}

// isDivided reports whether a calculation may go into a division.
// There a float does better: ClickHouse cuts a quotient of decimals to the dividend's scale.
func (s *statement) isDivided(u use) bool {
	nearest := u.within(slices.Concat(divisions, comparisons))
	if nearest == nil {
		return s.divides
	}
	return nearest.is(divisions)
}

var decimalType = regexp.MustCompile(`Decimal\(\d+, (\d+)\)`)

// decimalScales returns that of each decimal in a list of types.
func decimalScales(types string) (scales []int) {
	for _, match := range decimalType.FindAllStringSubmatch(types, -1) {
		scale, _ := strconv.Atoi(match[1]) // it is digits
		scales = append(scales, scale)
	}
	return scales
}

// holds reports whether each decimal in a list of types has enough places for it.
func (d decimal) holds(types string) bool {
	return !slices.ContainsFunc(decimalScales(types), func(scale int) bool { return scale < d.scale })
}

func ruleOnDecimalText(value string, u use) (ruling, error) {
	d, ok := parseDecimal(strings.TrimSpace(value))
	switch {
	case !ok:
		return ruling{}, problem.Usage(fmt.Sprintf("'%s' is compared with a decimal, and is no number", value), "write a number, or [1.5, 2] for an array")
	case d.holds(u.peers) && !u.chosen:
		return ruling{}, nil
	}
	return d.exact(u)
}

func checkDecimalConversion(value, to string) error {
	if d, ok := parseDecimal(value); ok && !d.holds(to) {
		return problem.Usage(fmt.Sprintf("%s would lose digits as a %s", value, to), "write the number without a cast")
	}
	return nil
}

var integerType = regexp.MustCompile(`\b(U?)Int(\d+)`)

// checkInteger refuses a whole number that would wrap round in the first integer type of a list.
func checkInteger(value, types string) error {
	n, isWhole := new(big.Int).SetString(value, 10)
	match := integerType.FindStringSubmatch(types)
	if !isWhole || match == nil {
		return nil
	}
	bits, _ := strconv.Atoi(match[2]) // it is digits
	fits := n.Sign() >= 0 && n.BitLen() <= bits
	if match[1] == "" {
		fits = n.Sign() >= 0 && n.BitLen() < bits || n.Sign() < 0 && new(big.Int).Not(n).BitLen() < bits
	}
	if !fits {
		return problem.Usage(fmt.Sprintf("%s is out of the range of %s", value, match[0]), "write the number without quotes or a cast")
	}
	return nil
}
