// Draws pages from a stream-app policy, as ../reference/policy.md specifies. Copy it into your own package.
package main

import (
	"cmp"
	"fmt"
	"hash/crc32"
	"math"
	"slices"
	"strconv"
	"strings"
)

const whole, ceiling = 1_000_000, 998_000

// Policy is the answer of GET /pools/<pool>/policy, for encoding/json.
type Policy struct {
	Pool                        string
	Schema, Version             int
	Seed                        uint32
	Lines                       []struct{ ID, Slot, Text, Code string }
	Shares, Floors, Preferences []float64
	Holdout                     float64
	HoldoutShares               []float64 `json:"holdout_shares"`
	Variates                    []struct {
		Name   string
		Values []string
	}
	Contexts []struct {
		Values              []string
		Shares, Preferences []float64
	}
	Overall *Policy
}

// Page has the fields of an impression, but for its type, time and context.
type Page struct {
	Pool         string    `json:"pool"`
	Version      int       `json:"version"`
	Visitor      string    `json:"visitor"`
	Holdout      bool      `json:"holdout"`
	Overall      bool      `json:"overall,omitempty"`
	Lines        []string  `json:"lines"`
	Propensities []float64 `json:"propensities"`
	Eligible     []string  `json:"eligible,omitempty"`
}

type line struct {
	at           int
	code         uint32
	share, floor int64
	preference   float64
}

// Draw gives the visitor's page. With a nil eligible, they may see every line.
func (p *Policy) Draw(visitor string, context map[string]string, eligible []string) (Page, error) {
	if p.Schema != 2 {
		return Page{}, fmt.Errorf("cannot read a policy of schema %d", p.Schema)
	}
	if p.Overall != nil {
		if page, err := p.Overall.Draw(visitor, context, eligible); page.Holdout {
			page.Overall = true
			return page, err
		}
	}
	key := mix(crc32.ChecksumIEEE([]byte(visitor)), p.Seed)
	holdout := float64(mix(key, p.Seed)) < p.Holdout*(1<<32)
	shares, floors, preferences := p.numbersFor(context, holdout)

	slots := map[string][]line{}
	for at, each := range p.Lines {
		code, _ := strconv.ParseUint(each.Code, 16, 32)
		entry := line{at, uint32(code), millionths(shares[at]), millionths(floors[at]), preferences[at]}
		slots[each.Slot] = append(slots[each.Slot], entry)
	}
	var won []line
	for _, slot := range slots {
		open := where(slot, func(l line) bool { return eligible == nil || slices.Contains(eligible, p.Lines[l.at].ID) })
		if len(open) < len(slot) {
			sure := where(open, func(l line) bool { return l.share == whole })
			rest := where(open, func(l line) bool { return l.share < whole })
			shareOut(total(slot)/whole-int64(len(sure)), rest)
			open = append(sure, rest...)
		}
		won = append(won, winners(open, key)...)
	}

	slices.SortFunc(won, func(a, b line) int { return a.at - b.at })
	page := Page{p.Pool, p.Version, visitor, holdout, false, []string{}, []float64{}, eligible}
	for _, l := range won {
		page.Lines = append(page.Lines, p.Lines[l.at].ID)
		page.Propensities = append(page.Propensities, float64(l.share)/whole)
	}
	return page, nil
}

func (p *Policy) numbersFor(context map[string]string, holdout bool) (shares, floors, preferences []float64) {
	if holdout {
		zeros := make([]float64, len(p.Lines))
		return p.HoldoutShares, zeros, zeros
	}
	var values []string
	for _, variate := range p.Variates {
		given, value := context[variate.Name], "other"
		alike := func(each string) bool { return strings.EqualFold(each, strings.TrimSpace(given)) }
		if slices.Contains(variate.Values, given) {
			value = given
		} else if at := slices.IndexFunc(variate.Values, alike); at >= 0 {
			value = variate.Values[at]
		}
		values = append(values, value)
	}
	for _, each := range p.Contexts {
		if slices.Equal(each.Values, values) {
			return each.Shares, p.Floors, each.Preferences
		}
	}
	return p.Shares, p.Floors, p.Preferences
}

func winners(lines []line, key uint32) []line {
	won := where(lines, func(l line) bool { return l.share == whole })
	rivals := where(lines, func(l line) bool { return 0 < l.share && l.share < whole })
	if len(rivals) == 0 {
		return won
	}
	if total(rivals) == whole {
		pace := func(l line) float64 { return math.Log((float64(mix(key, l.code))+1)/(1<<32)) / float64(l.share) }
		return append(won, slices.MaxFunc(rivals, func(a, b line) int { return cmp.Compare(pace(a), pace(b)) }))
	}
	point := int64(mix(mix(key, rivals[0].code), rivals[0].code)) * whole >> 32
	slices.SortStableFunc(rivals, func(a, b line) int { return cmp.Compare(mix(key, a.code), mix(key, b.code)) })
	for _, l := range rivals {
		if point -= l.share; point < 0 {
			won, point = append(won, l), point+whole
		}
	}
	return won
}

// shareOut gives the lines new shares, which add up to so many places.
func shareOut(places int64, lines []line) {
	count := int64(len(lines))
	if places <= 0 || places >= count {
		for at := range lines {
			lines[at].share = whole * min(max(places, 0), 1)
		}
		return
	}
	weights := make([]int64, count)
	for at, l := range lines {
		lines[at].share = min(max(l.floor, 1), ceiling)
	}
	if total(lines) > places*whole {
		for at := range lines {
			weights[at], lines[at].share = lines[at].share, 1
		}
		divide(places*whole-count, weights, lines)
	}
	for total(lines) < places*whole {
		top := math.Inf(-1)
		for _, l := range where(lines, func(l line) bool { return l.share < ceiling }) {
			top = max(top, l.preference)
		}
		for at, l := range lines {
			if weights[at] = 0; l.share < ceiling {
				weights[at] = int64(math.Round(10_000 * math.Exp(l.preference-top)))
			}
		}
		divide(places*whole-total(lines), weights, lines)
		for at, l := range lines {
			lines[at].share = min(l.share, ceiling)
		}
	}
}

// divide adds the amount to the lines' shares, in proportion to the weights.
func divide(amount int64, weights []int64, lines []line) {
	var all, before int64
	for _, weight := range weights {
		all += weight
	}
	for at, weight := range weights {
		lines[at].share += amount*(before+weight)/all - amount*before/all
		before += weight
	}
}

func mix(one, other uint32) uint32 {
	bits := (one ^ other) * 0x85ebca6b
	return (bits ^ bits>>16) * 0xc2b2ae35
}

func millionths(share float64) int64 { return int64(math.Round(share * whole)) }

func total(lines []line) (sum int64) {
	for _, l := range lines {
		sum += l.share
	}
	return sum
}

func where(lines []line, test func(line) bool) []line {
	return slices.DeleteFunc(slices.Clone(lines), func(l line) bool { return !test(l) })
}
