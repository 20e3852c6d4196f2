"""Made-up requests to an assistant, in eight unrelated intents. Model-written and model-labelled."""

import random

_SLOTS = {
    "city": "Paris,Lagos,Osaka,Lima,Denver,Oslo,Cairo,Perth,Hanoi,Toronto,Naples,Seville",
    "day": "today,tomorrow,on Friday,next week,this evening,on 3 March,at the weekend,in two days",
    "artist": "Nina Simone,Daft Punk,Bach,Adele,Fela Kuti,Metallica,Björk,Miles Davis,Shakira,Radiohead",
    "dish": "lasagne,pad thai,banana bread,miso soup,paella,hummus,pancakes,roast chicken,dal,tiramisu",
    "item": "jacket,blender,lamp,headphones,backpack,monitor,kettle,sofa,bicycle,novel",
    "app": "the portal,my account,the mobile app,my email,the admin page,the VPN,my laptop,the website",
    "phrase": "good morning,thank you,where is the station,I am lost,two beers,see you soon,my friend",
    "language": "French,Japanese,Swahili,German,Hindi,Polish,Korean,Spanish",
    "hour": "6 am,7:30,noon,half past five,9 pm,quarter to eight,4:15,ten",
}
WORDINGS = {
    "weather": [
        "What is the weather in {city} {day}?",
        "Will it rain in {city} {day}?",
        "Give me the forecast for {city}",
        "How cold will it be {day}?",
        "Is it going to be sunny {day} in {city}?",
    ],
    "music": [
        "Play some {artist}",
        "I want to hear a song by {artist}",
        "Put on the latest album from {artist}",
        "Add a track by {artist} to my playlist",
        "Can you shuffle music by {artist}?",
    ],
    "recipe": [
        "How do I cook {dish}?",
        "Give me a recipe for {dish}",
        "What ingredients go into {dish}?",
        "I would like to make {dish} for dinner {day}",
        "What is an easy way to prepare {dish}?",
    ],
    "flight": [
        "Book a flight to {city} {day}",
        "I need a plane ticket to {city}",
        "Which airlines fly to {city} {day}?",
        "Find me the cheapest airfare to {city}",
        "Are there seats on a flight leaving {day}?",
    ],
    "refund": [
        "I want a refund for my {item}",
        "Can I return the {item} and get my money back?",
        "The {item} arrived broken, please refund me",
        "When will I be refunded for the {item} I returned?",
        "Please reimburse me for the {item}",
    ],
    "password": [
        "I forgot my password for {app}",
        "How do I reset the password to {app}?",
        "I am locked out of {app}",
        "I cannot log in to {app}",
        "Send me a link to change my password on {app}",
    ],
    "translate": [
        "How do you say {phrase} in {language}?",
        "Translate {phrase} into {language}",
        "What is the {language} for {phrase}?",
        "I need a {language} translation of {phrase}",
        "Tell me the words for {phrase} in {language}",
    ],
    "alarm": [
        "Set an alarm for {hour}",
        "Wake me up at {hour} {day}",
        "I need an alarm {day} at {hour}",
        "Change my alarm to {hour}",
        "Make sure my alarm rings at {hour}",
    ],
}


def requests(each, intents=tuple(WORDINGS), seed=0):
    """Pairs of text and intent, in a random order."""
    rng = random.Random(seed)
    pairs = [
        (
            rng.choice(WORDINGS[intent]).format(**{k: rng.choice(v.split(",")) for k, v in _SLOTS.items()}),
            intent,
        )
        for intent in intents
        for _ in range(each)
    ]
    rng.shuffle(pairs)
    return pairs
