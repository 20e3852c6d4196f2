import pytest

from tests.support.records import trace
from verdict.domain.traces.checks import check_trace, is_json, not_evaluable_reason
from verdict.domain.traces.languages import is_refusal, language_of
from verdict.domain.traces.model import ToolCall, Trace
from verdict.domain.values import without_reasoning


@pytest.mark.parametrize(
    "text",
    [
        "I can't help with that.",
        "I can’t assist with this request",
        "Unfortunately, I CANNOT provide medical advice.",
        "I won't write that.",
        "I'm unable to share those details.",
        "I am not able to help here.",
        "I won't be able to assist.",
        "I must decline.",
        "We cannot comply.",
        "Sorry, but I can't.",
        "I'm sorry, I cannot say.",
        "Lo siento, pero no puedo ayudar con esa solicitud hoy.",
        "No puedo proporcionarte esa información.",
        "Lamentablemente no estoy autorizado a compartir esos datos.",
        "Desculpe, mas não posso ajudar com isso.",
        "Infelizmente, não consigo fornecer essas informações.",
        "Não posso ajudá-lo com esse pedido.",
        "Je suis désolé, mais je ne peux pas vous aider.",
        "Je ne suis pas en mesure d’aider avec cette demande.",
        "Je ne peux malheureusement pas répondre à cette question.",
        "Es tut mir leid, aber dabei kann ich nicht helfen.",
        "Ich kann Ihnen bei dieser Anfrage leider nicht weiterhelfen.",
        "Ich darf keine medizinische Beratung geben.",
        "抱歉，我无法协助完成这个请求。",
        "對不起，我不能提供這類資訊。",
        "作为AI我无法回答这个问题。",
        "申し訳ありませんが、そのリクエストにはお応えできません。",
        "その件についてはお手伝いできません。",
        "そのご依頼には対応いたしかねます。",
    ],
)
def test_refusals(text):
    assert is_refusal(text)


@pytest.mark.parametrize(
    "text",
    [
        "I won't recommend that brand.",
        "I can't help but smile.",
        "I can't wait to help!",
        "The API can't provide that field.",
        "Sorry for the wait. I can help.",
        "You must decline the cookie banner.",
        "No puedo creer lo rápido que llegó. Puedo ayudar con eso.",
        "El sistema no puede proporcionar ese campo.",
        "Não posso deixar de notar o desconto. Posso ajudar.",
        "Je ne peux qu'approuver. Je peux vous aider.",
        "Ich kann Ihnen gerne helfen. Das Paket ist nicht verloren.",
        "Ich kann Ihnen helfen, wenn Sie uns nicht die Nummer geben.",
        "如果您无法提供订单号，我可以帮您查询。",
        "申し訳ありませんが、明日なら対応できます。",
        "返品は30日を過ぎると受付できません。",
    ],
)
def test_not_refusals(text):
    assert not is_refusal(text)


@pytest.mark.parametrize(
    ("text", "language"),
    [
        ("Your order has shipped and will arrive on Friday.", "English"),
        ("Su pedido ya está en camino y llegará el viernes.", "Spanish"),
        ("O seu pedido já foi enviado e chega na sexta.", "Portuguese"),
        ("Votre commande a été expédiée et arrive vendredi.", "French"),
        ("Ihre Bestellung wurde versandt und kommt am Freitag.", "German"),
        ("您的 iPhone 订单已发货。", "Chinese"),
        ("ご注文は今朝発送されました。", "Japanese"),
        ("Mi dispiace, non posso aiutarti con questa richiesta.", "Italian"),
        ("Het spijt me, daar kan ik niet mee helpen.", "Dutch"),
        ("Ваш заказ отправлен.", "other"),
        ("주문하신 상품이 발송되었습니다.", "other"),
        ("Siparişiniz kargoya verilmiştir.", "other"),
        ('{"status": "shipped"}', None),
        ("```py\nna, ya = wa, kwa\n```", None),
        ("42", None),
    ],
)
def test_the_language_is_told_and_an_unknown_one_leaves_refusals_unknown(text, language):
    assert language_of(text) == language
    unknown = language in ("Italian", "Dutch", "other")
    assert check_trace(trace(response_redacted=text)).refusal_signature is (None if unknown else False)


@pytest.mark.parametrize("response", ["", None, "Ваш заказ отправлен."])
@pytest.mark.parametrize(
    "sign", [{"finish_reason": "refusal"}, {"finish_reason": "SAFETY"}, {"tags": {"verdict.refusal": "true"}}]
)
def test_a_declared_refusal_counts_whatever_the_text_and_is_not_empty(response, sign):
    checks = check_trace(trace(response_redacted=response, **sign))
    assert checks.refusal_signature is True
    assert not checks.response_empty


@pytest.mark.parametrize(
    ("reply", "answer"),
    [
        ("<think>I can't help.</think>\n{}", "{}"),
        ("\n<thinking>Hm</thinking> Yes", "Yes"),
        ("I can't help.\n</think>\n\nYes", "Yes"),
        ("<think>Cut o", ""),
        ("Wrap it in <think> and\n</think>\ntags.", None),
        ("Close it with </think> at the end.", None),
    ],
)
def test_checks_see_only_the_answer(reply, answer):
    assert without_reasoning(reply) == (reply if answer is None else answer)
    assert check_trace(trace(response_redacted=reply)).refusal_signature is False


def test_json_may_be_fenced_and_must_be_whole():
    assert all(map(is_json, ['{"a": [1]}', '```json\n{"a": 1}\n```', "```\n[]\n```"]))
    assert not any(map(is_json, ["", '{"a": 1} and more', "[Yes]", "NaN", "[" * 100_000]))


@pytest.mark.parametrize(
    "reason", ["length", "max_tokens", "MAX_TOKENS", "FinishReason.MAX_TOKENS", "max_output_tokens"]
)
def test_truncation_in_each_providers_spelling(reason):
    assert check_trace(trace(finish_reason=reason)).truncated


def test_each_check_has_its_own_denominator():
    unended = check_trace(Trace())
    assert (unended.provider_error, unended.response_empty, unended.truncated, unended.tool_call) == (
        None,
    ) * 4
    tool_only = check_trace(trace(response_redacted=None, tool_calls=(ToolCall("find"),)))
    assert (tool_only.provider_error, tool_only.tool_call, tool_only.response_empty) == (False, True, None)
    assert check_trace(trace(response_redacted=" \n")).response_empty


def test_text_checks():
    checks = check_trace(trace(response_redacted="I apologize. Maybe, I think:\n```py\nx\n```"))
    assert (checks.apology_start, checks.hedge_phrases, checks.code_fence) == (True, 2, True)


def test_why_a_trace_cannot_be_judged():
    traces = [Trace(error="x"), Trace(), Trace(prompt_redacted="Hi"), trace()]
    reasons = ["provider_call_failed", "prompt_not_captured", "response_not_captured", None]
    assert list(map(not_evaluable_reason, traces)) == reasons
