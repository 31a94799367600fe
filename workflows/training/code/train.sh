# shellcheck shell=bash
# train.sh EPOCHS SECONDS: fits the weight in y = weight * x, in millionths, to noisy samples of y = 3 x.
set -eu
epoch=0 weight=0 seed=1 stopping=''
[[ ! -e checkpoint ]] || read -r epoch weight seed <checkpoint
trap 'stopping=yes' TERM

# A try that was killed may have logged epochs that it did not save.
touch metrics.csv
head -n "$epoch" metrics.csv >metrics.new && mv metrics.new metrics.csv
echo "Starting at epoch $epoch"

while ((epoch < $1)) && [[ ! $stopping ]]; do
  seed=$((seed * 48271 % 2147483647))
  x=$((seed % 9 + 1))
  error=$((weight * x - (3000000 * x + seed % 2001 - 1000)))
  weight=$((weight - error * x / 400))
  epoch=$((epoch + 1))
  echo "$epoch,${error#-}" >>metrics.csv
  sleep "$2" || : # the hard work
done

# By a rename, so that a kill leaves the old checkpoint whole.
echo "$epoch $weight $seed" >checkpoint.new
mv checkpoint.new checkpoint
((epoch < $1)) || echo "$weight" >model.txt
