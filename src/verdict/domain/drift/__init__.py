"""Finding and explaining changes in behaviour. docs/statistics.md gives the methods.

A comparison reads calls as columns (`frame`), tests each metric (`compare`), asks whether the mix of calls or the
time of day accounts for a difference (`sides`), and says where and since when (`explain`). A release check
(`releases`) and the inspection of a chat export (`inspection`) are comparisons that choose their own sides.

A monitor reads sums of calls (`rollups`), learns what is normal (`normal_range`), searches the newest calls for
changes (`detection`, `windows`), and groups those into incidents (`changes`, `incidents`). One that tests fixed
cohorts instead is in `baseline`, `cohorts` and `looks`.

These words are used throughout:

    unit      Calls that are not independent of each other: a conversation, else an agent run, else one call.
    slot      Ten minutes, counted from 1970.
    stratum   The calls with one value of each field, such as the model, the service and a tag.
    cell      In rollups, one stratum in one slot. In a comparison, one metric in one group.
    kind      Strata that are expected to behave alike.
    scope     All the calls, or those with one value of one field.
    look      One round of a monitor's tests: at the end of a slot, or of a cohort.
    change    One metric that is outside its normal range in one scope.
    incident  Changes that began together.
"""
