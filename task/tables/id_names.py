"""What a column's name suggests about who or what it identifies.

Each pattern is for `fullmatch` on `name_words`.
"""

import re

from hushfed.task.tables.keys import normalized

_CAMEL_CASE_BREAK = re.compile("(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_WORD = re.compile(r"[^\W\d_]+|\d+")

_ONLY_PEOPLE = "patient|patienten|paciente|paziente|participant|person|respondent|proband"
_OFTEN_PEOPLE = "subject|subj|individual|indiv|volunteer|user|customer|client"
_ROLES = (
    "pat|member|cust|employee|student|pupil|player|child|donor|beneficiary|bene|enrollee|resident"
)
_PEOPLE = f"{_ONLY_PEOPLE}|{_OFTEN_PEOPLE}|{_ROLES}|pt"  # alone, pt is a blood test or a stage
_EPISODES = "record|case|encounter|admission|hadm|stay|visit|episode|account|chart|study"
_REGISTERS = "mrn|nhs|chi|med(ical)? ?rec(ord)?|social ?security|national( insurance)?"
_THINGS = "row|sample|serial|order|loan|policy|transaction|passenger"
_ID = "id|uid|uuid|guid|identifier|hash|pseudonym"
_NUMBER = "no|nr|nbr|num|number|nummer"
_AFTER = r"( (\d+|hash|hashed|anon|anonymi[sz]ed|masked|pseudo|encrypted|new|old))*"

# A person's id, whatever its values are.
PERSON_ID = re.compile(
    "(?!child (no|nr|num))"  # the order of birth
    rf"((.* )?(({_PEOPLE}) ?(unique |study )?({_ID}|{_NUMBER})|mrn|ssn|empi|usubjid"
    rf"|({_REGISTERS}) ?({_ID}|{_NUMBER}))"
    rf"|({_ID}) ?({_PEOPLE})|(anon|pseudo|unique|hashed) ?id|id( ?({_NUMBER}|code))?"
    rf"|pid|uid|eid|seqn|pseudonym){_AFTER}"
)
# A person's id, unless it is a flag.
PERSON = re.compile(_ONLY_PEOPLE)
# A person's id if its values are like ids: `subject` may hold "history", and `user` "daily".
MAYBE_PERSON = re.compile(rf"{_OFTEN_PEOPLE}|(.* )?({_PEOPLE}) ?(code|key|ref|reference|token)")
# A person's id if it has many values: `child` may be a count, and `member` "gold".
ROLE = re.compile(f"{_ROLES}|user|customer|client|nr")
# The id of something that belongs to one person, if it has many values: `visit_id` may be 1, 2, 3.
# A `hospital_number` with many values is a patient's, as in Britain.
EPISODE_ID = re.compile(
    rf"(.* )?(({_EPISODES}) ?({_ID})|(record|case|account|chart|hospital) ?({_NUMBER}))"
)
FULL_NAME = re.compile(rf"(full|{_ONLY_PEOPLE}|customer|client|employee|student|member) ?name")
PART_OF_NAME = re.compile(
    r"(.* )?((sur|fore|(first|last|given|family|middle|maiden|birth) ?)names?|[fl]name"
    r"|name ?(first|last|given|family)|(nach|vor|familien|geburts)name|apellidos?|cognome"
    r"|pr[eé]nom|nom de famille|achternaam|sobrenome)( \d+)?"
)
# Part of a name if it has many words: `last` may be a flag, or a date.
MAYBE_PART_OF_NAME = re.compile("first|last|middle|maiden|given|nom|nombre")
# Identifiers if they have many values: `ward_id` has few, and `phone` may be yes or no.
ANY_ID = re.compile(
    rf"(.* )?({_ID}|({_PEOPLE}|{_EPISODES}|{_THINGS}) ?({_ID}|{_NUMBER}|key|code))|id .*"
    rf"|hospital ?({_NUMBER})"
)
CONTACT = re.compile(
    rf"(.* )?((tele|cell)?phone|telefon|tel|mobile|fax|e ?mail|passport|address|contact)"
    rf"( ?({_NUMBER}|address))?( (\d+|home|work|mobile|cell))?|name|street"
)
_CODE_LISTS = (
    "icd ?(9|10|11|o)?( ?(cm|pcs|gm))?|cpt|hcpcs|(ms ?|apr ?)?drg|opcs|snomed( ?ct)?|loinc|ndc"
    "|rxnorm|rxcui|sku|upc|ean|gtin|barcode|naics|isco|fips|zcta|zip|plz|postleitzahl"
)
_CODED = "diagnosis|diag|dx|procedure|product"
# Only these may come before a bare name: `income_zip` and `age_diagnosis` are measurements.
_WHICH = (
    "((primary|principal|main|secondary|other|admission|admitting|admit|discharge|diagnosis|dx"
    "|procedure|patient|customer|provider|hospital|home|work|billing|shipping|state|county) )*"
)
# A code, even with a fraction such as 250.01.
CODE = re.compile(
    rf"({_WHICH}({_CODE_LISTS}|diagnosis|dx|diag(?= \d))"
    rf"|(.* )?({_CODE_LISTS}|{_CODED}|post|postal|pin) ?(code|cd|{_ID}))( \d+)?"
)
# A code if its numbers are whole: `product` may be a yield.
MAYBE_CODE = re.compile(rf"({_WHICH}(procedure|product)( ?({_NUMBER}))?|.*code|.* cd)( \d+)?")
# A measurement, whatever else is in the name: `income_by_postcode`, `lines_of_code`.
MEASURED = re.compile(
    r"(.* )?(n|num|count|total|mean|median|avg|pct|per|by|in|at|since|to|lines|age|days|years) .*"
)
COUNTER = re.compile("index|idx|row|key|no|nr")
# What many people share, even where its ids are UUIDs.
NOT_A_PERSON = re.compile(
    r"(.* )?(ward|hospital|site|clinic|cent(er|re)|facility|organi[sz]ation|org|department|dept"
    r"|practice|location|region|doctor|physician|surgeon|nurse|clinician|practitioner|provider|gp"
    r"|payer|payor|insurer|product|item|drug|medication|diagnosis|procedure|category|type|store"
    r"|school|company|tenant|batch|export|version|postcode|zip)(id)?( .*)?"
)


def name_words(column: str) -> str:
    """The name in lower-case words: `PatientID`, `patient.id` and `Patient-Id` are "patient id"."""
    spaced = _CAMEL_CASE_BREAK.sub(" ", column).replace("#", " no ")
    return " ".join(_WORD.findall(normalized(spaced)))
