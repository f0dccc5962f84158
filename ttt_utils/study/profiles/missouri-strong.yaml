# The same strong source on Missouri, whose 73 cameras train, validate and test in turn. Needs `ttt-study data missouri`.
extends: cct-night-strong
dataset: missouri
height: 280
width: 280
