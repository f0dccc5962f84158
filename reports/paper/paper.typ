#import "layout.typ": *
#show: paper.with[Why test-time adaptation fails on camera traps,\ and what might work]

// The prose rests on these. If a new run breaks one, rewrite it.
#assert.eq(n.helps, "0")
#assert.eq(results.tables.hypotheses.data.map(row => row.last()), ("refuted", "too little data", "refuted", "supported"))

#align(center, text(12pt)[A reproduction of TTT++ on unseen cameras, and of four related papers])

#pad(x: 0.9cm, top: 0.4cm, text(10pt)[
  *Abstract.* A species classifier gets worse on cameras that it has never seen. Test-time adaptation promises to mend
  that from the new cameras' unlabelled photos, but a student report that applied TTT++ to iWildCam found no gain and could
  not say why. We repeat its experiment on #n.photos real night photos, with settings chosen on validation cameras and
  intervals over cameras. Of #n.methods published methods under two protocols, none beats the unadapted model, and
  #n.harms of the #n.pairs pairs harm it. TTT++ changes macro-F1 by #n.pooled points on all cameras pooled and by
  #n.per-camera on one camera at a time. The same code gains #n.cifar-tttpp points of accuracy on corrupted CIFAR-10.
  A controlled experiment traces the harm per camera to species: each camera sees its own mix, which matching feature moments
  erases. Of the report's three guesses we refute two, and have too little data on the third, an unsuitable contrastive task.
  A method of our own, which looks where a photo differs from its camera's other photos, gains #n.aware-folds points on the
  cameras that it was designed on but #n.aware-test on the test cameras, so its gain is not established. Of
  #verdicts.len() claims in the report and four related papers, we confirm the direction of #counted("supported", "same size", "same direction"), refute
  #counted("refuted"), have too little data on #counted("too little data") and leave #counted("not run") untested. We did not run iWildCam
  itself.
])

= Introduction

A camera trap stays in one place and fires a _burst_ of photos whenever something moves. Classifiers trained on some cameras lose much of their
accuracy on others @beery2018, and labelling every new camera by eye is the cost that they were meant to remove. The
iWildCam benchmark @iwildcam @wilds poses exactly this problem.

A new camera soon supplies many unlabelled photos, so it seems an ideal case for _test-time adaptation_: methods that
change a trained model using only the data that it is asked to classify @sun @tent @tttpp. On corrupted images they remove
much of the error that the corruption adds. Yet when Huang, Li and Su @report applied TTT++ @tttpp to iWildCam,
accuracy fell from #n.quoted-report-source% to #n.quoted-report-tttpp%. TENT @tent reached #n.quoted-report-tent% and SHOT
@shot #n.quoted-report-shot% (all quoted). Their report ends with three guesses at the cause, and tests none.

A negative result of this kind has two dull explanations, a bug and bad settings, and it teaches nothing until both are
ruled out. We therefore ask four questions in turn. Does the failure recur when settings are tuned fairly
(@reproduction)? Does the same code succeed where the papers say that it should (@controls)? What causes the failure
(@causes)? And does anything work (@aware)? @headline gives the short answers. We also reproduce four papers that offer
other ways to use test data (@related), and list every claim with a verdict in @claims.

#plot("headline")[The change from adapting, against the same model unadapted, with 95% intervals over images (left) or
  cameras. Most methods help when only the looks of the images shift. On the test cameras no interval lies above zero.
  `shot-partial` and `camera-aware` were not run on CIFAR-10.] <headline>

Every result in this paper is measured on real photos unless it is marked as simulated, counted or quoted. A pair of numbers
in brackets is a 95% interval.

= Methods

Let $f$ be an encoder and $h$ a linear classifier, trained on labelled _source_ cameras. A method gets this model and the
unlabelled photos of the _target_, each with its camera and time, and returns class probabilities $p$ for each photo.

*TTT++* @tttpp trains the source model on two tasks. Beside $h$, a projection head $g$ learns the contrastive task of
SimCLR @simclr. Each of $B$ photos is augmented twice. With $u_i$ the unit-length projection $g(f(x_i))$ of view $i$, and
$i'$ the other view of the same photo,
$ L_"con" = - tau/0.07 dot 1/(2B) sum_(i=1)^(2B) ln (exp(u_i dot u_(i') slash tau)) / (sum_(k != i) exp(u_i dot u_k slash tau)), quad tau = 0.5. $
The factor $tau slash 0.07$ comes from the authors' code, whose learning rates assume it. At test time $h$ and $g$ are frozen,
and $f$ goes on minimising $L_"con"$ on the target. To keep its features where $h$ expects them, a second loss pulls their
mean $mu$ and covariance $S$ towards those of the source:
$ L_"align" = lambda/D_S (norm(S_s - S_t)_F^2) / (4 d^2) + lambda/(2 D_mu) (norm(mu_s - mu_t)^2) / d. $ <alignment>
Here $d$ counts the features, and $D_S$ and $D_mu$ are the same two distances between two samples of _source_ photos, so
that $lambda$ is in units of sampling noise. The loss applies to the outputs of both $f$ and $g$, and a queue of recent
features lets $S_t$ come from more photos than one batch holds. While it adapts, BatchNorm runs in training mode, so its
stored statistics move to the target even if no weight does. Two epochs do only that, and the third is contrastive only. On the cameras we
run eight epochs with batches of 32, a queue of 128, and the authors' $lambda$ of 0.05 for $f$ and 0.2 for $g$. They use batches of 256, a
queue of 1,536 and far more epochs.

*Normalisation and entropy.* `bn` @nado @schneider normalises each batch with a mix of its own statistics and the source's,
$mu = (1 - a) mu_s + a mu_t$, and likewise for the variance. `tent` @tent takes $a = 1$ and moves the norm layers' scales
and shifts to lower the entropy $H(p) = -sum_c p_c ln p_c$. `eata` @eata and `sar` @sar do so on confident photos only.
`shot` @shot trains the whole encoder on $overline(H(p)) - H(overline(p))$, where a bar is the mean over a batch, and on its own guesses
(_pseudo-labels_). Its second term asks for
equally common classes, and `shot-partial` drops it.

*Other self-supervision.* `ttt` @sun learns to tell how copies of one photo were rotated, classifies that photo and starts
afresh. `ttt-online` keeps what it has learnt. Both need a source model with a rotation branch, and are compared with that
model.

*No change of weights.* `lame` @lame lets neighbours in feature space vote, `t3a` @t3a rebuilds $h$ from confident
features, and `label-shift` @saerens @alexandari re-estimates the class prior by expectation maximisation.

Every method is our own implementation, which follows its public code. Beside the smaller budgets, one departure is deliberate: the official TTT++ code
sets its learning rate and its stopping point by the _test_ error, and we report the last step.

= Experimental design

*Data.* iWildCam's photos were not available to us, and neither was a GPU. We use a public selection of night photos from
Caltech Camera Traps @beery2018, stored and scored as WILDS does. It has #n.species species and #n.train-photos training
photos. Another #n.val-cameras cameras (#n.val-photos photos) are for validation, and #n.test-cameras more (#n.test-photos
photos) for testing. Whole days at the training cameras are also held out, to measure accuracy without a shift.

#plot("species_by_camera")[Each test camera's species, in percent of its photos. The training set is nearly balanced; no
  single camera is.] <mix>

Cameras differ in more than their looks (@mix). The median unseen camera shows #n.typical-classes of the #n.species species.
Its class shares $pi^t$ lie at a total variation distance $1/2 sum_c abs(pi^t_c - pi^s_c)$ of #n.distance from the training shares $pi^s$,
where an equally small random draw would lie at #n.chance.

*Source model.* An ImageNet ResNet-18 at 192 × 144 pixels is fine-tuned with AdamW for ten epochs, and then for five on the
joint loss $0.9 ("CE"_1 + "CE"_2) + 0.1 L_"con"$ of the two views. In training, the log of each class's count is added to its
logit, so that the model favours no class. The validation cameras chose this recipe out of six, and choose the epoch. Over three seeds
it scores #n.source macro-F1 on the test cameras, against #n.seen on the #n.id-test-photos photos of held-out days. The
joint stage changes the test score by #n.joint points.

*Protocols.* _Pooled_ shuffles all the test cameras into one stream, as the report did. _Per camera_ starts from a fresh
copy of the model on each camera, as a user would. A method never receives a test label or a file name. Under each protocol it
tries four values of its main setting on the validation cameras with the first seed (@tuned), and the test cameras are scored with the winner.

*Scores.* Macro-F1 averages over the classes present in the true labels. Photos of one camera are not independent, so our
unit is the _camera_. We leave out each of the $K$ cameras in turn, and see how far a paired difference moves, with the seeds
averaged. Its standard error is the root of the sum of the squared moves (a jackknife), or the same figure for single photos if that is larger,
and its interval uses Student's $t$ with $K - 1$ degrees of freedom. Where there are no cameras, the units are images, videos or streams.
A method _helps_ or _harms_ only if its interval excludes zero. Intervals are not corrected for the number of comparisons.

= The failure recurs <reproduction>

#stored("methods", words: 2)[Test macro-F1 in percent (± the standard deviation of three seeds), and each method's
  difference from its own unadapted model. `ttt` and `ttt-online` have another source model than the rest.] <comparison>

@comparison agrees with the report's main result and widens it. No method helps under either protocol. Pooled, most do
nothing that ten cameras can detect, and the interval of `lame` ends only just below zero. Per camera, TTT++ and all four methods that normalise by the batch do clear harm. This
is the reverse of what one would expect if each camera were a coherent domain to adapt to. The validation cameras look kinder: there, TTT++ per camera changes macro-F1 by #n.on-validation
points. They also chose its rate, which flatters it, but the contrast shows how much depends on the cameras drawn.

SHOT does not collapse as it did in the report. It asks for equally common classes, which suits our nearly even test set and not
iWildCam's long tail, and we also tuned its rate. Rotation prediction has no handle on
this task: the model names #n.rotation% of the rotations on unseen cameras, but the mean cosine between that task's gradient
and the class loss's is #n.cosine, so to first order its steps neither help nor harm.

*The memory fault.* The report's first obstacle was running out of memory. The TTT++ code builds its ResNet-50 for 32-pixel
images, with a stem that does not halve the resolution twice. At 224 pixels and a batch of 256, we count #n.gib-cifar GiB of
activations with that stem and #n.gib-imagenet GiB with ImageNet's. A 32 GiB card holds at most #n.batch-cifar photos instead
of #n.batch-imagenet. The authors' diagnosis was right.

*From their recipe to ours.* The report's source model reached #n.quoted-report-source% at 224 pixels, where the official recipe at 448 reaches
#n.quoted-wilds-erm% @metadmoe (quoted). As we read its public code, it fine-tunes by SGD at a constant rate of 0.2, its
joint stage trains only the projection head, its views never crop, and it adapts by alignment alone, with the queue off. The
repository has no logs, so this is inference. @ladder mends one choice at a time.

#plot("ladder")[From the report's recipe to ours, with the first seed. Each rung keeps the changes above it. The first four
  change the source model and the last four the adaptation.] <ladder>

One rung matters for the source model. A rate suited to fine-tuning, with its optimiser and choice of epoch, lifts it from
#n.report-recipe to #n.mended-recipe macro-F1. That probably explains the report's weak baseline, but not its main result:
TTT++ does not clearly help on any rung. Turning the contrastive term on at the CIFAR learning rate changes the score by
#n.rung-contrast points. Tuning wins back #n.rung-tuning, by asking for less adaptation.

Nor does a single part of the tuned method hide a gain (@parts). The gradient steps add #n.beyond-refresh points to merely
refreshing BatchNorm. Stopping on test labels, as the official code does, would have added #n.oracle points of accuracy over the three
seeds, which is more than any method gains in @comparison.

= The same code works elsewhere <controls>

*Two moons (simulated).* The toy problem of the TTT++ paper rotates and moves two interleaved arcs. From its authors' seed we
reach #n.moons-their-seed% at the best step, against their #n.quoted-moons-tttpp%. Over ten other seeds the mean is
#n.moons-best% at the best step and #n.moons-last% at the last, while TTT without alignment ends at #n.moons-ttt%. The
mechanism is real, and the published figure is a good draw.

*Corrupted CIFAR-10.* We train a quarter-width ResNet-10 on a subset of CIFAR-10 @cifar, and test on #n.cifar-photos images
under the fifteen corruptions of Hendrycks and Dietterich @corruptions. They come from a library made for larger images, so this
is not the official CIFAR-10-C. The severity, #n.severity of 5, was fixed on validation images before any adaptation ran, and adds
#n.added-error points of error. Batch statistics alone remove #n.cifar-bn, and TTT++ removes #n.cifar-tttpp, the most of any
method, as in its paper (@headline, @corruptions-table). On a separate model with GroupNorm, online TTT gains #n.cifar-ttt-online, and standard TTT
#n.cifar-ttt on a sample of #n.ttt-photos images.

These runs use the same implementations and the same evaluator as the camera traps. A bug that voids the methods is therefore an
unlikely cause of @comparison. The exceptions are `lame` and `label-shift`, which are meant for a change of classes and harm here too. They
have no positive control, and account for three of the harms on the cameras.

= Why it fails <causes>

We test the report's three guesses and one of our own. Each predicts that one difference is positive. By a rule fixed before
the experiments ran, a hypothesis is _supported_ if that difference's interval lies above zero, and _refuted_ if it lies below
two points. All use the first seed (@hypotheses). The interval itself was not fixed then: we replaced a percentile bootstrap, which is too
narrow with few cameras, and chose its successor by simulation alone. That cost one finding here, the unsuitable task.

#stored("hypotheses", words: 2)[Four explanations, in points of macro-F1; the last is in points of accuracy. Of three mended
  tasks the best is shown, and its interval is not widened for that choice.] <hypotheses>

*A weak source model* would mean that a stronger one gains more. We weaken ours by training on fewer labels. With 10%, 30% and all of them it scores #n.weak-sources, and pooled TTT++ adds #n.weak-gains.
So weakening the model does not reduce the gain, although a briefly trained model may gain merely from fresher BatchNorm statistics. The
guess is refuted over this range only: the test says nothing of models stronger than ours.

*Too many domains* would mean that adapting to fewer cameras gains more. We deal the test cameras into groups, let each group
adapt on the same number of photos, and always score the same photos. One camera is _worse_ than ten.

*An unsuitable task.* In many frames the animal is small, so a random crop often loses it, and two views then share only the
scene. With views that crop less or not at all, the measured harm is much smaller, though it does not turn
into a gain (@pretext). But the interval of that difference includes zero, so ten cameras neither support nor refute the guess. It is also the best of
three variants, with the contrastive loss alone at an untuned rate, and a variant that changes almost nothing moves the score by more than two points.

*Different species.* Matching moments assumes that the target would have the source's features if only it looked the same.
Let $mu_c$ be the mean feature of class $c$, and suppose that looks do not shift at all. A camera still has
$ mu_t - mu_s = sum_c (pi^t_c - pi^s_c) thin mu_c, $ <bias>
which is zero only by accident unless its class shares are the source's. Minimising @alignment, or normalising by the batch, removes this difference as
if it were one of looks. For a camera that sees mostly deer, that moves every photo _away_ from deer.

@bias accounts for three observations, of which the first is the test that we fixed in advance. The harm should depend on the class mix when looks are held equal.
We build streams from the photos of all test cameras, each with either one camera's mix or an even one. TTT++ changes accuracy
by #n.balanced points on the even streams and by #n.skewed on the skewed ones (@mechanism, left). These streams share photos,
so their intervals are somewhat too narrow, and that of the difference clears zero by less than a point (@hypotheses).

#plot("mechanism")[Left: the change in accuracy on streams built with labels, with a line for each test camera's mix. Right:
  each method's change in accuracy per camera, against the variety of its predictions.] <mechanism>

Second, adaptation invents variety. We measure the effective number of classes in a camera as $exp H$ of its class
histogram. The true labels have #n.true-spread, and the source model's predictions #n.source-spread. TTT++ raises this to
#n.tttpp-spread and TENT to #n.tent-spread (@mechanism, right). The familiar failure of entropy minimisation is collapse onto one
class; this is its opposite. TTT++ corrects #n.corrected% of the photos, corrupts #n.corrupted%, and harms #n.cameras-harmed of
the #n.test-cameras cameras.

Third, pooling reduces the harm. The training mix is nearly even, and the test cameras together lie #n.pooled-distance from an even mix,
where the median one lies #n.camera-distance.
@comparison shows that pattern, although its two protocols also differ in their rates and in how far they fill the
queue. The experiment on groups of cameras holds both fixed, and agrees.
In a simulator the two shifts can be turned separately (@maps). There, a change of species alone costs TENT and TTT++ a few points, and
heavy haze gives them far more to win. So the methods need not fail on every camera trap: they lose where species shift and looks leave
little to mend.

#plot("shift_maps")[Simulated cameras: the change in accuracy, in points, as looks and species shift separately. These runs kept
  no predictions, so they have no intervals.] <maps>

Species explain the harm per camera, and not why pooling, or an even stream, brings no gain. Our reading is that these cameras differ in
their scenes, which no change of feature statistics undoes, but we did not test that. Correcting the prior is the obvious remedy, yet `label-shift` harms too. It needs calibrated probabilities, and ours are
calibrated on #n.id-val-photos photos from cameras that the model knows.

= What might work <aware>

The published methods treat a camera as a style to be normalised away. But its photos also show what is always there, so what
_differs_ is the animal, and photos close in time show the same one. Context R-CNN @context uses such per-camera context in a
detector trained on boxes. Our method, `camera-aware`, needs no boxes and changes no weight.

A frozen ImageNet encoder gives each photo a map of unit-length cells $e_x$. Its _references_ are the eight most similar of
the camera's photos near it in time. A cell's novelty is
$ nu_x = 1 - 1/3 sum_(r in R_x) max_(norm(y - x)_oo <= 2) e_x dot e^r_y, $
where $R_x$ holds the three references that match it best. The maps at three depths are pooled with the softmax of the
standardised novelty (the _focus_), and a window on the most novel spot is enlarged and encoded again (the _zoom_). Linear discriminant analysis, fitted
on the training cameras, classifies both. Last, log-probabilities are averaged over a camera's photos with weights
$exp(-abs(Delta t) slash "2 min")$. A photo in which nothing is novel falls back on a _linear probe_: the same
classifier on evenly pooled maps.

The validation cameras are too few to design on, so we also held out the larger training cameras, in folds. That gives
#n.fold-photos photos from #n.fold-cameras cameras. We compared about 140 candidates on them, some with the help of the data's animal
boxes, fixed the design, and then scored the test cameras. Those are not wholly fresh: pooling by novelty and averaging over time came out of
about fifteen exploratory designs that had been scored on them.

#stored("aware")[Macro-F1 in percent, and the difference from the fine-tuned model. "+ time" adds only the averaging over
  time, and the causal variant sees only earlier photos. `eata` was the best published method on validation.] <aware-table>

The result is mixed (@aware-table). On the folds the method gains #n.aware-folds points, and both the pooling and the averaging over time
contribute. The zoom seems to add as much, but its interval includes zero (@aware-parts). On the test cameras it gains #n.aware-test, which is compatible with
no gain at all. It helps #n.aware-helped of the #n.test-cameras cameras, and one of them by #n.aware-best-camera points of accuracy
(@cameras). Two things may explain the gap. The folds chose the design, which flatters it there. And the frozen encoder is a poorer
start on the test cameras: against a linear probe on that same encoder, the gain is #n.aware-over-probe.

#plot("few_photos")[The gain of `camera-aware` over the fine-tuned model of the first seed, as it sees more of each camera.] <few>

A camera that moves between photos removes the whole gain (@aware-parts). The gain also grows with the photos that the method may see (@few). With one photo per camera, its difference on the test cameras
is #n.aware-one points. We conclude that a camera's unlabelled photos hold information which the published methods do not use,
and that whether this method turns it into a gain over a fine-tuned model needs more cameras than we have.

One plain change is worth more than any adaptation. On the folds, a linear probe on a frozen DINOv2-B encoder at 336 pixels scores
#n.dino-probe macro-F1, against #n.folds-source for our fine-tuned ResNet-18, and `camera-aware` raises that to #n.dino-aware. We did not score
this encoder on the test cameras.

= Three other uses of test data <related>

*A stream that never resets.* CoTTA @cotta lets a student learn the answers $q$ of a slowly moving teacher, averaged over
augmented views. A noise-robust variant @noise changes the student's loss. We could not obtain that paper's formulas, and its
released code computes something else, so we reconstructed the loss from an article about it:
$ L = e^(-10 H(q) slash ln C) (sum_c q_c sum_(k=1)^2 (1 - p_c)^k / k + 0.01 "CE"("softmax"(1 - v), "softmax"(-z))). $
Here $z$ are the student's logits, $C$ counts the classes, and $v_c$ is the share of views that vote for class $c$. The three
parts weigh photos by their uncertainty, cut cross-entropy to two terms of its Taylor series, and teach what a photo is _not_.

#plot("streams")[Each method against no adaptation on one stream that never resets, with one seed. On the night photos added
  noise destroys the task: no method then beats always naming the commonest class.] <streams>

On corrupted CIFAR-10, CoTTA gains #n.cotta points, and #n.cotta-noisy with added noise of variance 0.03 (@streams). Its teacher
contributes only #n.teacher of the latter; batch statistics and averaging do the rest. Our reconstruction leads CoTTA there by
#n.duel. The lead does not last: after four passes its accuracy has changed by #n.drift, and it is right on #n.clean-noise-robust% of clean images where CoTTA is on #n.clean-cotta%. The released loss differs from our
reconstruction by #n.released. On the night cameras without noise, CoTTA changes accuracy by #n.cotta-night.

*Weighting views.* Test-time augmentation averages the logits $A_(j c)$ of several views $j$.
Shanmugam et al. @shanmugam learn a weight for each view, or $sum_j theta_(j c) A_(j c)$ with one for each view and class,
from held-out labels. On #n.flowers-photos test photos of Flowers-102 @flowers, our learnt rule differs from the plain mean by
#n.learned points, where theirs gains #n.quoted-learned (@views). We have #n.flowers-labels labels to fit on, about a third of
theirs. With an _expanded_ set of views, such as rotations and changes of colour, many of which are harmful, learning does gain #n.learned-expanded. On the night cameras
the mean of 30 crops beats the centre crop by #n.night-views points of accuracy, but differs from the whole photo by only
#n.night-views-whole of macro-F1.

#stored("views", words: 2)[Accuracy on Flowers-102 in percent, by the rule that combines the views. `max` trusts the view with the largest logit, and `gps` is the mean of three
  views chosen greedily.] <views>

*Tracking in video.* Azimi et al. @azimi adapt two self-supervised trackers, VideoWalk @videowalk and MAST @mast, to
each test video: _offline_ on all of it, or _online_ on its first half, before tracking the second. J&F is the mean of a mask's overlap with the
truth and the agreement of their outlines. We train small versions of both on eight videos of DAVIS 2017 @davis, tune on two and score six, at half the
usual resolution. They reach #n.videowalk and #n.mast J&F, against #n.copy for copying the first mask. Fog costs MAST
#n.mast-lost points, and adaptation wins back #n.mast-won. Gaussian noise costs VideoWalk #n.videowalk-lost, and there our two
tuning videos chose not to adapt (@tracking). In fog only MAST's gain is clear. Six videos establish no gain for VideoWalk under any condition in @claims, and its offline gain in fog is
smaller than the paper's.

= The claims

@claims lists the claims that we could draw from the five papers. We had the report in full, but only a project page, an article, a
poster and slides for the other four, so a dash marks a figure that our source does not print. Plus always means better. A claimed gain is _supported_ if
our interval lies above zero; where a size was published, it has the _same size_ if the interval holds that, and otherwise the _same direction_.
It is _refuted_ if the interval lies below two points, or below the published gain if that is smaller. A claimed loss is its mirror image.
A claim of no harm is refuted if the interval lies below zero, and otherwise supported if it lies above −2 points. Anything else has _too little data_.
This rule was set after these runs. Our models and data are smaller than the
papers', so a verdict is about whether a claim carries over to our setting, and not about whether its authors measured it
correctly.

#figure(
  claims((
    report: [TTT++ on iWildCam @report; ours on the night cameras, pooled],
    sun: [Test-time training @sun; ours on corrupted CIFAR-10],
    noise: [Noise-robust continual adaptation @noise; our reconstruction, on corrupted CIFAR-10],
    azimi: [Adaptation on video @azimi; ours on six videos, in points of J&F],
    shanmugam: [Better aggregation of views @shanmugam; ours on Flowers-102],
  )),
  kind: table,
  caption: [The five papers' claims, in points of accuracy unless stated. Published figures are quoted; on video, each shift is met with the
    method that did best in the paper.],
) <claims>

= What was easy, and what was hard

The methods themselves were easy: most take under a hundred lines, and the positive controls worked at a small scale. What was hard was
knowing what a published number had been computed with. The TTT++ code reads test labels to stop and to decay its rate, and scales its
contrastive loss by a factor on which its learning rates depend. The report names a supervised contrastive loss, but its code gives that
loss no labels. The released noise-robust loss has a term that is infinite and has no gradient. We found each of these only by reading
code, and we have not asked any of the authors about them.

Noise was the other difficulty. Two seeds of one source model can differ by more than most methods change it, and two cameras by far
more (@cameras). That is why every comparison here is paired, and takes the camera as its unit.

= Limits

- *This is not iWildCam.* The sample is small, grey and taken at night. It has #n.species species and no empty frames, where
  iWildCam has 182 classes with a long tail. Its source model is weak. A model trained on 130,000 labels may already ignore the
  scene, which would change both the harm from moment matching and the gain from `camera-aware`.
- *Ten test cameras* cannot show a gain of less than about three to five points, and six videos show still less. On ten simulated cameras
  our intervals hold the truth about 95 times in 100, and about 92 at worst.
- *The test cameras are not untouched.* About fifteen exploratory designs were scored on them before this study. None of our
  settings was chosen on them.
- *Tuning was narrow*: one setting, four values, and few validation cameras. Several winners lie at the edge of their grid.
  Epochs and batch sizes were set to fit a CPU.
- *One seed* stands behind the ladder, the hypotheses, the folds, and all the runs on CIFAR-10, Flowers-102 and DAVIS. Their
  intervals cover the draw of cameras, images or videos, and not that of training.

= Conclusion

The report's failure recurs on our cameras, and better engineering does not remove it. A sound recipe mends its baseline, but TTT++ and
#(int(n.methods) - 1) other published methods still gain nothing on the test cameras. Run on one camera, those that match statistics do harm: they assume
that only looks have changed, and a camera also changes which animals appear.

For an ecologist, the advice is to start from the strongest encoder that can be afforded, to leave the model alone unless a method clearly helps on labelled cameras that were held out,
and to distrust its confidence: calibrating `camera-aware` on such cameras cut the mean gap between confidence and accuracy from
#n.uncalibrated to #n.calibrated points. For a researcher, it is to test on streams whose class mix differs from the source's, to
tune without test labels, and to take intervals over cameras and not photos. What a fixed camera offers is not a style to remove, but a
background to compare with.

#place.flush()

#{
  set text(9pt)
  bibliography("references.bib", title: "References", style: "ieee")
}

#pagebreak()
#counter(heading).update(0)
#set heading(numbering: "A.1", supplement: "Appendix")
#set figure(placement: none)
#show figure: set block(above: 1.3em, below: 1.3em)

= The night cameras in detail

#stored("cameras")[Every test camera, from the most mixed to the most dominated by one class. Shares and accuracies are in
  percent, per camera, over three seeds. The last column is a change in accuracy.] <cameras>

#stored("tuned", words: 3)[The values tried on the validation cameras, and the winner under each protocol. A star marks a winner
  at the edge of its grid.] <tuned>

#stored("parts")[The parts of pooled TTT++ at its tuned rate, with the first seed, in percent.] <parts>

#stored("pretext")[The contrastive loss alone, per camera, at a learning rate of 0.001. Each policy of views has its own source
  model. SimCLR's views keep at least 20% of the area and the gentle ones 60%. Few test photos share a burst, so the last row
  changes almost no pair.] <pretext>

#stored("aware_parts", words: 2)[`camera-aware` on the held-out folds: without each part, with more computation, and under
  simulated mishaps: all times equal, a random framing for each photo, and one photo repeated in four bursts of five.] <aware-parts>

= The other benchmarks in detail

#stored("corruptions")[Error on CIFAR-10 in percent, at the last step. The quoted row is a ResNet-50 on the official snow at level
  5, stopped on test error, from the TTT++ repository.] <corruptions-table>

#stored("tracking", words: 2)[Offline J&F in percent, and each method's difference in points. The published figures, from 30
  videos, are quoted in brackets.] <tracking>

= Reproducing this paper

The repository holds every per-photo prediction. `make paper` computes this paper's results from those records, with no data and
no model. `ttt-study run --profile NAME` repeats a run, for the profiles `cct-night`, `cifar10`, `flowers102` and `davis`. All four
ran on one core of an AMD Zen 5 processor, in bfloat16. Their own reports print the narrower intervals of a percentile bootstrap.

The stored runs rounded their input pixels to bfloat16, which changes about three predictions in a hundred on dark photos. The
code now keeps the first layer in float32. Training amplifies any such change, so we trained the first seed's models again with
the present code and repeated the main rows (@spot). The largest difference is #n.spot-largest points, where the source model's seeds have a standard deviation of #n.seed-sd.
On DAVIS each video counts once here. The runs with one seed have no such yardstick. `camera-aware` draws no random numbers, so its difference is that of the rounding alone.

#stored("spot_check", words: 5)[Stored scores of the first seed, and the same rows repeated from scratch with the present code, in
  percent. The last column is the standard deviation of the three stored seeds, where there are three.] <spot>

#stored("speed")[Photos a second on two cores with bfloat16, against the same algorithms in plain float32 PyTorch. The rows use a
  ResNet-50 at 224 pixels, except `comparison`, which trains, tunes and tests five methods with a ResNet-18. Only in that row does ours
  pay for decoding its photos into a cache; the stock code decodes them in every pass. `make bench` repeats the table.]
