"""What people call the columns of a table of facts."""

import re
from collections.abc import Sequence
from itertools import chain

NUMBER = re.compile(r"[-+.,]*\d[-+\d.,eE]*%?")
TYPE = r"(?i:str(?:ing)?|text|token|int(?:eger|32|64)?|long|float|double|boolean|date|[ui]ri|id)"
PLACEHOLDER = re.compile(r"(?:v|x|col|column|field|var|unnamed)\d+")  # R's and Excel's.
MEASURE = re.compile(r"(?i)(?<![a-z])(?:weight|count|score|confidence|prob(?:ability)?)s?(?![a-z])")
DIRECTIONS = {"directed", "undirected", "->", "-->", "--", "→"}  # Of edges. They are no relations.

_ENDS = re.findall(
    r"(\w+)/(\w+)",
    """head/tail subject/object source/target from/to subj/obj src/dst source/destination start/end
    lhs/rhs entity1/entity2 node1/node2 e1/e2 h/t s/o kopf/ziel quelle/ziel subjekt/objekt von/nach
    sujet/objet source/cible sujeto/objeto origen/destino soggetto/oggetto субъект/объект
    头实体/尾实体 实体1/实体2""",
)
_LAST_ENDS = [("x_name", "y_name"), ("x_index", "y_index")]  # PrimeKG's: the first that fits.
_NO_FACT = ["relation", "predicate", "beziehung", "prädikat", "prédicat", "relación", "predicado"]
_NO_FACT += ["relazione", "predicato", "отношение", "предикат", "关系"]
_RELATIONS = (*_NO_FACT, "relationship", "rel", "pred", "relationtype", "edgetype")
_MAYBE_RELATIONS = ("property", "edge", "type", "label", "verb", "link", "interaction", "r", "p")
_TYPED = re.compile(  # What Neo4j puts round a role, and a type after a title.
    rf"^\w+(?=:(?:START_ID|END_ID|TYPE)\b)|(?<=_ID)\(.*\)$|(?<=\w) ?[:(\[] ?{TYPE}[)\[\]]*$"
)


def untyped(title: str) -> str:
    return _TYPED.sub("", title[:200])


def word(title: str) -> str:
    """Head_Entity, `# subject`, :START_ID(Boat) and tail_id:token reduce to their first word."""
    bare = re.sub(r"[\W_]+", "", untyped(title).casefold())
    stem = re.sub(r"(?:(?<=...)|(?<=^to))(?:entity|node|u?id|name|label|uri|iri)+$", "", bare)
    return stem.removesuffix("s") or bare


_KNOWN = set(map(word, chain(*_ENDS, *_LAST_ENDS, _RELATIONS, _MAYBE_RELATIONS)))


def roles(titles: Sequence[str], count: int = 3) -> list[list[int]]:
    """The candidate columns of head, relation and tail; or of head and tail, if `count` is 2."""
    words = list(map(word, titles))

    def places(names: Sequence[str]) -> list[int]:
        """`subject` wins over `subject_label`, but `head_id` and `head_name` both stand."""
        wanted = set(map(word, names))
        found = [i for i, stem in enumerate(words) if stem in wanted]
        exact = [i for i in found if titles[i].casefold() in names]
        return exact if len({words[i] for i in found}) == len(exact) == 1 else found

    pairs = [pair for pair in _ENDS if all(word(end) in words for end in pair)]
    pairs = pairs or [pair for pair in _LAST_ENDS if all(word(end) in words for end in pair)][:1]
    heads, tails = map(places, zip(*(pairs or _ENDS), strict=True))
    if {"subject", "predicate", "object"} <= set(words):  # KGX has a `relation` too.
        relations = places(["predicate"])
    else:
        relations = places(_RELATIONS) or places(_MAYBE_RELATIONS)
    return [heads, relations, tails] if count == 3 else [heads, tails]


def is_known(title: str) -> bool:
    return word(title) in _KNOWN


def is_header(cells: Sequence[str], count: int = 3) -> bool:
    return all(roles(cells, count))


def is_partial_header(cells: Sequence[str]) -> bool:
    """Such as source,target,weight or Person,Relation,Other."""
    heads, tails = roles(cells, 2)
    ends = bool(heads and tails) and len(cells[heads[0]]) > 2
    return ends or any(word(cell) in _NO_FACT for cell in cells)


def is_unmistakable(cells: Sequence[str]) -> bool:
    """Whether it is a header of facts even if a relation has the same name as its column."""
    words = set(map(word, cells))
    return is_header(cells) and bool(words & {"subject", "node1", "entity1", *_RELATIONS})
