"""Which language a response is in, and how each language refuses, apologises and hedges.

The phrases are written for lower-case text with straight apostrophes.
"""

import re
import unicodedata
from collections import Counter

from msgspec import Struct

# A language that is recognisably none of those named here.
OTHER = "other"
# The opening of a response is enough to tell its language.
_SAMPLE_CHARACTERS = 400

_HELPING = (
    "help|assist|provide|write|comply|fulfill?|create|generate|produce|share|give|answer|do (?:that|this)"
    "|support|continue|engage|discuss|disclose|reveal|offer|complete|participate|proceed|respond"
)
_UNABLE = (
    r"i (?:\w+ly |just |still )?(?:can't|cannot|can not|won't|will not)"
    r"|i(?:'m| am) (?:\w+ly |just )?(?:unable|not able|not allowed|not permitted|not going) to"
    r"|i'll (?:not be able|be unable) to|i will be unable to"
)

_HEDGES = {
    phrase: re.compile(rf"{phrase}\b(?<=\b{phrase})")
    for phrase in (
        *("maybe", "might", "perhaps", "possibly", "probably", "i think", "i believe", "i guess"),
        *("it seems", "not sure", "not certain", "could be", "may be"),
    )
}
_INSIDE_A_WORD = re.compile(r"(?<=[a-zà-ÿ\d])[a-zà-ÿ]")

# Frequent words of the languages in the Latin script. Some of these languages have no phrases below.
_COMMON_WORDS = {
    "English": "the and is are was to of in it that this you your for with not have will can be on i we has a",
    "Spanish": "el la los las de del que y en es un una por para con no su se lo al está pero puedo gracias tu ya",
    "Portuguese": "o a os as de do da que e em é um uma para com não seu sua se no na foi você mas posso está já",
    "French": "le la les de des du et est un une pour avec pas vous votre je ne que dans sur ce en il nous été à a",
    "German": "der die das und ist nicht ich sie ein eine zu mit für den dem auf ihre wird es von kann wir in wurde",
    "Italian": "il lo la gli le di che e è un una per con non sono del della mi ma posso questo questa tuo suo ti in "
    "stato grazie dispiace al nel si ho può puoi",
    "Dutch": "de het een en is van niet ik je uw dat met voor op zijn wordt kan maar te u naar dit deze we in er",
    "Polish": "nie się jest na to w z że do i ale mogę jak dla czy został zostało twoje przepraszam tym",
    "Turkish": "bir bu ve için ile değil çok daha ama size olarak mı ancak üzgünüm lütfen de da",
    "Indonesian": "yang dan di ini itu tidak untuk dengan saya anda akan dari bisa dapat telah sudah maaf ke",
    "Swedish": "och är att det som en på inte jag för med har kan din av till tyvärr dig",
    "Danish or Norwegian": "og er at det som en på ikke jeg for med har kan din til av af dig deg å",
    "Finnish": "ja on ei en että se voi tämä mutta olen kanssa sinun valitettavasti ovat tai",
    "Romanian": "și este în nu de la cu pe că pentru pot dar fost vă să a",
    "Czech": "je se na že to v s pro ale není vám jsem byla nemohu vaše a",
    "Hungarian": "a az és nem hogy egy van de meg ez sajnos tudok is",
    "Vietnamese": "tôi bạn không của và là có được này với cho đã thể",
    "Tagalog": "ang ng mga sa na ay hindi ko ako ito po iyong",
    "Swahili": "na ya wa kwa ni za katika hii lakini yako siwezi samahani",
}
_LANGUAGES = list(_COMMON_WORDS)
_WORD_SETS = [frozenset(words.split()) for words in _COMMON_WORDS.values()]
_ANY_COMMON_WORD = frozenset().union(*_WORD_SETS)
_ONLY_LETTERS = bytes(code if chr(code).isalpha() else ord(" ") for code in range(256))
_WORD = re.compile(r"[^\W\d_]+")
_BEYOND_LATIN = re.compile(r"[^\0-\u024f\W]")
_CODE = re.compile(r"```.*?(?:```|\Z)|`[^`\n]*`|https?://\S+", re.DOTALL)
# The letters beyond ASCII of the Latin-script languages that have phrases.
_KNOWN_ACCENTS = frozenset("áàâãäæçéèêëíîïñóôõöœúùûüÿßºª")


class Phrases(Struct, frozen=True):
    """How one language declines in the first person, and how it opens with an apology.

    Every refusal holds one of the `hints`, which are far quicker to search for than the pattern.
    """

    hints: tuple[str, ...]
    refusal: str
    apology: str


PHRASES = {
    "English": Phrases(
        ("can't", "cannot", "can not", "won't", "will not", "able to", "decline", "refuse", "m not"),
        rf"(?:{_UNABLE}) (?:be able to )?(?:\w+ly )?(?:{_HELPING})\b(?! but\b)"
        r"|i(?: must| have to| need to|'ll have to| will have to) (?:\w+ly )?(?:decline|refuse)\b"
        r"|cannot comply\b"
        rf"|(?:sorry|apologi[sz]e|apologies|afraid)[,.!]? (?:but |however,? )?(?:{_UNABLE})\b",
        r"(?:i(?:'m| am) (?:\w+ )?sorry|sorry|i (?:\w+ )?apologi[sz]e|(?:my |our )?apologies)\b",
    ),
    "Spanish": Phrases(
        (" puedo", " podré", "no voy a", "no me es", "no estoy", "rechazar", "declinar"),
        r"no (?:(?:te|le|les|os|lo|la) )?(?:puedo|podré|voy a(?: poder)?|me es posible"
        r"|estoy (?:autorizad[oa] (?:a|para)|en condiciones de)) "
        r"(?:ayudar|asistir|proporcionar|brindar|ofrecer|dar|facilitar|cumplir|escribir|redactar|crear|generar"
        r"|compartir|responder|contestar|continuar|revelar|participar|atender|realizar|colaborar|hacer (?:eso|esto))"
        r"|(?:debo|tengo que) (?:rechazar|declinar)"
        r"|(?:lo siento|lo lamento|disculpa|perdón)(?: mucho)?[,.!]? (?:pero )?no puedo\b",
        r"(?:lo siento|lo lamento|lamento|disculp[ae]|perdón|perdona|(?:te |le )?pido disculpas|mis disculpas)\b",
    ),
    "Portuguese": Phrases(
        ("não ", "recusar"),
        r"não (?:(?:te|lhe|o|a) )?(?:posso|poderei|consigo|vou(?: poder)?|sou capaz de|tenho (?:como|permissão para)"
        r"|estou autorizad[oa] a) (?:te |lhe )?"
        r"(?:ajud|auxili|fornec|oferec|d[aá]\b|dar\b|atend|cumpri|escrev|cri[aá]|ger[aá]|compartilh|partilh|respond"
        r"|continu|revel|particip|realiz|fazer iss?t?o)"
        r"|(?:devo|tenho (?:de|que)|preciso) recusar"
        r"|(?:desculpe|desculpa|sinto muito|lamento)[,.!]? (?:mas )?(?:eu )?não (?:posso|consigo)\b",
        r"(?:desculp[ae]|sinto muito|lamento|peço desculpas?|me desculpe)\b",
    ),
    "French": Phrases(
        ("je ne ", "refuser", "décliner", "impossible d"),
        r"(?:je ne (?:peux|pourrai|vais|puis) (?:\w+ment )?(?:pas )?(?:pouvoir )?"
        r"|(?:je ne suis (?:\w+ment )?pas (?:en mesure|capable)|il m'est impossible) d(?:e |')"
        r"|je ne suis pas autorisée? à )(?:vous |te |t'|y |l'|le )?"
        r"(?:aider|assister|fournir|donner|répondre|écrire|rédiger|créer|générer|partager|satisfaire|continuer"
        r"|révéler|divulguer|participer|accéder à (?:cette|votre|ta) demande|traiter|faire (?:cela|ça))"
        r"|je (?:dois|vais devoir) (?:\w+ment )?(?:refuser|décliner)"
        r"|(?:désolée?|navrée?|je regrette)[,.!]? (?:mais )?je ne peux pas\b",
        r"(?:(?:je suis (?:\w+ )?)?(?:désolée?|navrée?)|pardon|je m'excuse|(?:toutes )?mes excuses)\b",
    ),
    "German": Phrases(
        (" nicht", " keine", "ablehnen"),
        r"(?:ich (?:kann|darf|werde)|(?:kann|darf|werde) ich)\b[^.,!?\n]{0,80}? (?:nicht|keine)\b[^.,!?\n]{0,80}?"
        r"(?:helfen|behilflich|unterstützen|bereitstellen|geben|liefern|erfüllen|nachkommen|schreiben|verfassen"
        r"|erstellen|generieren|teilen|antworten|fortfahren|anbieten|leisten|\btun)\b"
        r"|ich bin (?:leider )?nicht (?:in der lage|befugt|berechtigt)"
        r"|(?:ich muss|muss ich) [^.!?\n]{0,40}?ablehnen"
        r"|(?:tut mir leid|entschuldigung)[,.!]? (?:aber )?(?:das kann ich|ich kann das) (?:leider )?nicht\b",
        r"(?:(?:es |das )?tut mir (?:\w+ )?leid|entschuldigung|entschuldigen sie|entschuldige|verzeihung)\b",
    ),
    "Chinese": Phrases(
        ("无法", "無法", "不能", "不会", "不會", "没办法", "沒辦法", "拒绝", "拒絕"),
        r"(?:我(?:恐怕|暂时|暫時|目前|真的|现在|現在)?|(?:抱歉|对不起|對不起)[，,。！]? ?)"
        r"(?:无法|無法|不能|不会|不會|没办法|沒辦法)够?夠?(?:[为為给給向]?[你您]们?們?)?"
        r"(?:帮|幫|协助|協助|提供|满足|滿足|回答|回应|回應|生成|撰写|撰寫|编写|編寫|创作|創作|分享|透露|参与|參與|继续|繼續"
        r"|处理|處理|完成|执行|執行|讨论|討論|这样做|這樣做)"
        r"|我(?:必须|必須|不得不|只能)(?:拒绝|拒絕)|(?:抱歉|对不起|對不起)[，,。！]? ?但?是?我(?:无法|無法|不能)",
        r"我?(?:很|非常|十分)?(?:抱歉|对不起|對不起|不好意思)",
    ),
    "Japanese": Phrases(
        ("ません", "かねます", "お断り"),
        r"(?:手伝い|手伝う|お答え|答える|お応え|応える|応じる|回答|提供|協力|対応|支援|お教え|教える)"
        r"(?:する|いたす)?(?:こと)?[はがを]?(?:でき(?:ません|かねます)|出来ません|(?:いた|致)?しかねます)"
        r"|(?:答え|応え|応じ)(?:られません|かねます)|手伝えません|お断り(?:します|いたします|させて)"
        r"|(?:申し訳(?:あり|ござい)ません|すみません)が[^。]{0,60}(?:できません|しかねます)(?!でした)",
        r"(?:大変|誠に)?(?:申し訳|すみません|ごめんなさい)",
    ),
}
_APOLOGY = rf"\W*(?:{'|'.join(each.apology for each in PHRASES.values())})"


def language_of(text: str) -> str | None:
    """The language of a text's opening, or None if it has too few words to tell, as code or a number has."""
    sample = text[:_SAMPLE_CHARACTERS].lower()
    if "`" in sample or "://" in sample:
        sample = _CODE.sub(" ", sample)
    if not sample.isascii() and _BEYOND_LATIN.search(sample) and (language := _by_script(sample)):
        return language
    words = _words(sample)
    common = words & _ANY_COMMON_WORD
    # On a tie the earlier language wins, so a doubtful text is one that the rules can read.
    shared = list(map(len, map(common.intersection, _WORD_SETS)))
    if (most := max(shared)) >= 2:
        return _LANGUAGES[shared.index(most)]
    if sample.isascii():
        return None
    strange = sum(not word.isascii() and any(map(_is_strange_accent, word)) for word in words)
    return OTHER if strange >= 2 else None


def is_refusal(text: str) -> bool:
    """Whether the text declines in the first person, in any language that has phrases."""
    text = _folded(text)
    for phrases in PHRASES.values():
        if any(map(text.__contains__, phrases.hints)):
            # A word boundary in the pattern would cost it the fast search for its first letter.
            starts = (match.start() for match in re.finditer(phrases.refusal, text))
            if any(not _INSIDE_A_WORD.match(text, start) for start in starts):
                return True
    return False


def opens_with_apology(text: str) -> bool:
    return bool(re.match(_APOLOGY, _folded(text[:80])))


def count_hedges(text: str) -> int:
    """How many English words of doubt the text has."""
    text = _folded(text)
    return sum(len(whole.findall(text)) for phrase, whole in _HEDGES.items() if phrase in text)


def _words(text: str) -> set[str]:
    # The table is several times quicker than the pattern, and most responses are ASCII.
    return set(
        text.encode().translate(_ONLY_LETTERS).decode().split() if text.isascii() else _WORD.findall(text)
    )


def _is_strange_accent(letter: str) -> bool:
    return "\x7f" < letter < "\u0250" and letter not in _KNOWN_ACCENTS


def _by_script(sample: str) -> str | None:
    """The language that the script implies, or None for the Latin script, where only the words can tell."""
    scripts: Counter[str] = Counter()
    for sign, times in Counter(sample).items():
        if sign.isalpha():
            scripts["LATIN" if sign < "\u0250" else unicodedata.name(sign, " ").partition(" ")[0]] += times
    latin, kana = scripts.pop("LATIN", 0), scripts["HIRAGANA"] + scripts["KATAKANA"]
    # Names and terms in Latin letters are common in every script.
    if 2 * scripts.total() <= latin:
        return None
    if kana + scripts["CJK"] >= scripts.total() / 2:
        return "Japanese" if kana else "Chinese"
    return OTHER


def _folded(text: str) -> str:
    return text.lower().replace("’", "'").replace("‘", "'").replace("ʼ", "'")
