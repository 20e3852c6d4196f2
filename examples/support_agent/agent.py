"""A support agent with one tool: python agent.py RELEASE CUSTOMERS"""

import json
import random
import sys
import uuid

from openai import OpenAI

import verdict

# r2 looks harmless, but the model now passes "#1042" where the tool wants "1042".
PROMPTS = {
    "r1": "You answer questions about orders.",
    "r2": "You answer questions about orders. Quote order numbers exactly as the customer wrote them.",
}
ORDERS = {str(number): "shipped" if number % 3 else "being packed" for number in range(1000, 1100)}
LOOKUP = {
    "name": "lookup_order",
    "description": "The state of an order.",
    "parameters": {"type": "object", "properties": {"order_id": {"type": "string"}}},
}


def use_tool(turn, call):
    arguments = json.loads(call.function.arguments)
    try:
        with turn.tool(call.function.name, arguments=arguments, call_id=call.id) as tool:
            state = ORDERS[arguments["order_id"]]
            tool.set_output(state)
    except KeyError:
        state = "not found"
    return {"role": "tool", "tool_call_id": call.id, "content": state}


def answer(client, release, question):
    messages = [{"role": "system", "content": PROMPTS[release]}, {"role": "user", "content": question}]
    with (
        verdict.agent_run(name="support-agent", session_id=uuid.uuid4().hex) as run,
        run.turn(user_input=question) as turn,
    ):
        while True:
            completion = client.chat.completions.create(
                model="gpt-4o-mini", messages=messages, tools=[{"type": "function", "function": LOOKUP}]
            )
            reply = completion.choices[0].message
            if not reply.tool_calls:
                turn.set_output(reply.content)
                return reply.content
            messages += [reply, *(use_tool(turn, call) for call in reply.tool_calls)]


if __name__ == "__main__":
    release, customers = sys.argv[1], int(sys.argv[2])
    verdict.init(service_name="support", release=release, buffered_writes=True)
    client, chance = OpenAI(), random.Random(release)
    for _ in range(customers):
        answer(client, release, f"Where is order {chance.choice(['', '#'])}{chance.randrange(1000, 1103)}?")
